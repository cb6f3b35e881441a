"""Inference goes through the data one row at a time."""

import torch
from common import FIXED, mlp, run

model, rows = mlp(256, 512, 512, 8).eval(), torch.randn(6400, 256)
batches = rows.split(64 if FIXED else 1)


def step(number):
    model(batches[number])  # planted: batch-of-one


with torch.no_grad():
    run(len(batches), step)
