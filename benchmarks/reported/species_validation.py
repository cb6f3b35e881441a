"""A confusion matrix built by broadcasting over all class pairs (fastai/fastai#2516)."""

import sys
import time

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
CLASSES = 300


class Confusion:
    def __init__(self):
        self.ids = torch.arange(CLASSES)
        self.counts = torch.zeros(CLASSES, CLASSES)

    def update(self, guess, truth):
        if FIXED:
            self.counts.index_put_((truth, guess), torch.ones(len(truth)), accumulate=True)
        else:
            hits = (truth == self.ids[:, None, None]) & (guess == self.ids[:, None])  # culprit
            self.counts += hits.sum(2, dtype=torch.float32)  # culprit


model = nn.Sequential(
    nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, CLASSES)
).eval()
features, species = torch.randn(128 * 45, 512), torch.randint(CLASSES, (128 * 45,))
matrix = Confusion()

start = time.perf_counter()
with torch.no_grad():
    for x, y in zip(features.split(128), species.split(128), strict=True):
        matrix.update(model(x).argmax(1), y)
print("accuracy", float(matrix.counts.trace() / matrix.counts.sum()))
print(f"{time.perf_counter() - start:.3f}")
