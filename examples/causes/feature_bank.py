"""Results are joined with cat in each step."""

import torch
from common import FIXED, mlp, run

model, bank, parts = mlp(64, 512).eval(), torch.empty(0, 512), []


def step(number):
    global bank
    features = model(torch.randn(128, 64))
    if FIXED:
        parts.append(features)
    else:
        bank = torch.cat([bank, features])  # planted: growing-cat


with torch.no_grad():
    run(220, step)
