"""The tokenizer's vocabulary is rebuilt for each text (huggingface/tokenizers#483)."""

import random
import sys
import time

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import nn
from torch.nn import functional as F

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
random.seed(0)
words = ["[pad]", "[unk]", *(f"w{i}" for i in range(8000))]
tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(words)}, unk_token="[unk]"))
tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
reviews = [" ".join(random.choices(words[2:], k=random.randint(24, 32))) for _ in range(16 * 68)]
PAD = tokenizer.token_to_id("[pad]")


def encode(text):
    ids = tokenizer.encode(text).ids
    pad = PAD if FIXED else tokenizer.get_vocab()["[pad]"]  # culprit
    return ids + [pad] * (32 - len(ids))


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(len(words), 32)
        self.phrases = nn.Conv1d(32, 256, 5)
        self.verdict = nn.Linear(256, 2)

    def forward(self, ids):
        return self.verdict(self.phrases(self.words(ids).transpose(1, 2)).relu().amax(2))


model = Reader()
opt = torch.optim.Adam(model.parameters(), 1e-3)

start = time.perf_counter()
for first in range(0, len(reviews), 16):
    ids = torch.tensor([encode(text) for text in reviews[first : first + 16]])
    loss = F.cross_entropy(model(ids), ids[:, 0] % 2)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"{time.perf_counter() - start:.3f}")
