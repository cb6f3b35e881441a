"""Saving one row of a batch writes the whole batch (pytorch/pytorch#21926)."""

import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1), nn.ReLU()
).eval()
folder = tempfile.TemporaryDirectory()


def hand_over(features, path):
    if FIXED:
        features = features.clone()
    torch.save(features, path)  # culprit


start = time.perf_counter()
with torch.no_grad():
    for _ in range(40):
        maps = model(torch.rand(20, 3, 32, 32))
        paths = [Path(folder.name) / f"item{i}.pt" for i in range(len(maps))]
        for features, path in zip(maps, paths, strict=True):
            hand_over(features, path)
        for path in paths:  # the next stage has taken them
            path.unlink()
print(f"{time.perf_counter() - start:.3f}")
folder.cleanup()
