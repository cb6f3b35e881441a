"""The repetition penalty loops over rows and tokens (huggingface/transformers#8596)."""

import sys
import time

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
VOCAB, PENALTY = 4000, 1.3


class Writer(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(VOCAB, 128)
        self.cell = nn.GRUCell(128, 384)
        self.head = nn.Linear(384, VOCAB)

    def forward(self, last, state):
        state = self.cell(self.words(last), state)
        return self.head(state), state


def discourage(scores, history):
    if FIXED:
        used = scores.gather(1, history)
        return scores.scatter(1, history, torch.where(used < 0, used * PENALTY, used / PENALTY))
    for row, tokens in enumerate(history.tolist()):
        for token in set(tokens):  # culprit
            scores[row, token] *= PENALTY if scores[row, token] < 0 else 1 / PENALTY  # culprit
    return scores


model = Writer().eval()
text = torch.randint(VOCAB, (16, 125))
state = None

start = time.perf_counter()
with torch.no_grad():
    for place in range(1, text.shape[1]):
        scores, state = model(text[:, place - 1], state)
        best = discourage(scores, text[:, :place]).topk(20)
        text[:, place] = best.indices.gather(1, torch.multinomial(best.values.softmax(1), 1))[:, 0]
print(f"{time.perf_counter() - start:.3f}")
