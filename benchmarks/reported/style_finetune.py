"""Gradient checkpointing always on, with memory to spare (Nerogar/OneTrainer#40)."""

import sys
import time

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
CHECKPOINT_BLOCKS = not FIXED  # culprit


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.SiLU(), nn.Dropout(0.1), nn.Linear(4 * width, width)
        )
        self.requires_grad_(False)
        self.gain = nn.Parameter(torch.full((width,), 0.5))

    def forward(self, x):
        return x + self.mlp(self.norm(x)) * self.gain


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter, self.leave = nn.Linear(16, 128), nn.Linear(128, 16)
        self.blocks = nn.ModuleList(Block(128) for _ in range(8))

    def forward(self, x):
        x = self.enter(x)
        for block in self.blocks:
            if CHECKPOINT_BLOCKS:  # noqa: SIM108
                x = checkpoint(block, x, use_reentrant=False)  # culprit
            else:
                x = block(x)
        return self.leave(x)


model = Denoiser()
opt = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-3)
latents = torch.randn(44, 4, 64, 16)

start = time.perf_counter()
for clean in latents:
    noise = torch.randn_like(clean)
    loss = F.mse_loss(model(clean + noise), noise)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"{time.perf_counter() - start:.3f}")
