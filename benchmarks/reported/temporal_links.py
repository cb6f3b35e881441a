"""A batch is deep-copied for each query inside it (tgm-team/tgm#235)."""

import copy
import random
import sys
import time
from dataclasses import dataclass

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
NODES = 5000
random.seed(0)


@dataclass
class Events:
    source: torch.Tensor
    candidates: torch.Tensor
    features: torch.Tensor
    neighbours: dict


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.nodes = nn.Embedding(NODES, 64)
        self.judge = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 1))

    def forward(self, events):
        around = torch.tensor(events.neighbours[int(events.source)])
        query = self.nodes(events.source) + self.nodes(around).mean(0) + events.features.mean(0)
        return self.judge(query * self.nodes(events.candidates))[:, 0]


def make_batch():
    source = torch.randint(NODES, (32,))
    neighbours = {node: random.sample(range(NODES), 40) for node in source.tolist()}
    return Events(source, torch.randint(NODES, (32, 200)), torch.randn(32, 64), neighbours)


model = Scorer().eval()
batches = [make_batch() for _ in range(80)]
ranks = []

start = time.perf_counter()
with torch.no_grad():
    for batch in batches:
        if FIXED:
            query = copy.deepcopy(batch)
        for i in range(len(batch.source)):
            if not FIXED:
                query = copy.deepcopy(batch)  # culprit
            query.source, query.candidates = batch.source[i], batch.candidates[i]
            scores = model(query)
            ranks.append(int((scores >= scores[0]).sum()))
print(f"{time.perf_counter() - start:.3f}")
