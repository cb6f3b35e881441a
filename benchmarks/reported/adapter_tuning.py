"""A full garbage collection after each update (huggingface/peft#2894)."""

import gc
import sys
import time

import torch
from torch import nn
from torch.nn import functional as F

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)


class Adapted(nn.Module):
    def __init__(self, width, rank=8):
        super().__init__()
        self.base = nn.Linear(width, width).requires_grad_(False)
        self.down = nn.Linear(width, rank, bias=False)
        self.up = nn.Linear(rank, width, bias=False)

    def forward(self, x):
        return x + F.gelu(self.base(x) + self.up(self.down(x)))


model = nn.Sequential(*[Adapted(384) for _ in range(6)], nn.Linear(384, 50))
adapters = [p for p in model.parameters() if p.requires_grad]
features, answers = torch.randn(4096, 384), torch.randint(50, (4096,))


def release_memory():
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
    if not FIXED:
        gc.collect()  # culprit


start = time.perf_counter()
for step in range(52):
    rows = torch.randint(len(features), (128,))
    loss = F.cross_entropy(model(features[rows]), answers[rows])
    loss.backward()
    if step % 2 == 1:
        with torch.no_grad():
            for p in adapters:
                p.sub_(p.grad, alpha=0.01)
        model.zero_grad()
        release_memory()
print(f"{time.perf_counter() - start:.3f}")
