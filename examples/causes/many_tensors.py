"""AdamW updates 160 small tensors one at a time."""

import torch
from common import FIXED, mlp, train

model = mlp(*[48] * 81)
optimizer = torch.optim.AdamW(model.parameters(), fused=FIXED)  # planted: unfused-optimizer
train(120, lambda step: model(torch.randn(16, 48)).square().mean(), optimizer)
