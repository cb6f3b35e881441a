"""Tensors formatted for a debug log that is off (NVIDIA-NeMo/Emerging-Optimizers#255)."""

import logging
import sys
import time

import torch
from torch import nn
from torch.nn import functional as F

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
log = logging.getLogger("factored")


class Factored(torch.optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                update = p.grad
                for axis in range(p.dim() if p.dim() == 2 else 0):
                    moment = self.state[p].setdefault(axis, torch.ones(p.shape[axis]))
                    moment.lerp_(p.grad.square().mean(1 - axis), 0.05)
                    scale = moment.clamp_min(1e-8) ** -0.25
                    if FIXED:
                        log.debug("axis %s is scaled by %s", axis, scale)
                    else:
                        log.debug(f"axis {axis} is scaled by {scale}")  # culprit
                    update = update * scale.unsqueeze(1 - axis)
                p.sub_(update, alpha=group["lr"])


model = nn.Sequential(*[m for _ in range(5) for m in (nn.Linear(192, 192), nn.Tanh())], nn.Linear(192, 1))
opt = Factored(model.parameters(), 1e-4)

start = time.perf_counter()
for _ in range(120):
    x = torch.randn(128, 192)
    loss = F.mse_loss(model(x), x[:, :1].sin())
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"{time.perf_counter() - start:.3f}")
