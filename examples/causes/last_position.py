"""Logits are computed for every position, and only the last is used."""

import torch
from common import FIXED, run
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(6000, 96), nn.Linear(96, 6000)

    def forward(self, ids):
        hidden = self.words(ids).cumsum(1)
        return self.head(hidden[:, -1:] if FIXED else hidden)  # planted: discarded-result


model = Model().eval()
with torch.no_grad():
    run(100, lambda step: model(torch.randint(6000, (4, 128)))[:, -1].argmax(-1))
