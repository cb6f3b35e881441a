"""Inference runs with gradients, and a dictionary keeps the results."""

import torch
from common import FIXED, mlp, run

model, scores = mlp(16, 256, 256, 1).eval(), {}


def step(number):
    scores[number] = model(torch.randn(2048, 16))  # planted: unused-graph


with torch.set_grad_enabled(not FIXED):
    run(150, step)
