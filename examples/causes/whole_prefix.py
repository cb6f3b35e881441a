"""Generation feeds the whole text for each new token."""

import torch
from common import FIXED, mlp, run
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.cell, self.head = (
            nn.Embedding(100, 128),
            nn.GRU(128, 128, batch_first=True),
            mlp(128, 100),
        )

    def forward(self, ids, state):
        hidden, state = self.cell(self.words(ids), state)
        return self.head(hidden[:, -1]), state


def step(number):
    global ids, state
    logits, state = model(ids[:, -1:], state) if FIXED else model(ids, None)  # planted: no-kv-cache
    ids = torch.cat([ids, logits.argmax(-1, keepdim=True)], 1)


model, ids, state = Model().eval(), torch.ones(4, 8, dtype=torch.long), None
with torch.no_grad():
    run(200, step)
