"""The CRF loss loops over the sentences of a batch (flairNLP/flair#47)."""

import sys
import time

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
TAGS = 12


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(2000, 64)
        self.context = nn.LSTM(64, 96, batch_first=True, bidirectional=True)
        self.emit = nn.Linear(192, TAGS)
        self.moves = nn.Parameter(torch.randn(TAGS, TAGS) * 0.1)

    def normaliser(self, scores):
        if FIXED:
            alpha, *rest = scores.unbind(1)
            for column in rest:
                alpha = torch.logsumexp(alpha[:, :, None] + self.moves, 1) + column
            return alpha.logsumexp(1).sum()
        total = 0
        for sentence in scores:  # culprit
            alpha, *rest = sentence.unbind()
            for word in rest:
                alpha = torch.logsumexp(alpha[:, None] + self.moves, 0) + word  # culprit
            total = total + alpha.logsumexp(0)
        return total

    def forward(self, ids, tags):
        scores = self.emit(self.context(self.words(ids))[0])
        gold = scores.gather(2, tags[..., None]).sum() + self.moves[tags[:, :-1], tags[:, 1:]].sum()
        return (self.normaliser(scores) - gold) / len(ids)


model = Tagger()
opt = torch.optim.SGD(model.parameters(), 0.05)

start = time.perf_counter()
for _ in range(50):
    ids = torch.randint(2000, (24, 20))
    loss = model(ids, ids % TAGS)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"{time.perf_counter() - start:.3f}")
