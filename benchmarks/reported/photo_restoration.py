"""A 2-D Gaussian window where two 1-D passes do (kornia/kornia#2383)."""

import sys
import time

import torch
from torch import nn
from torch.nn import functional as F

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
SIZE = 33


class Similarity(nn.Module):
    def __init__(self):
        super().__init__()
        bell = torch.exp(-((torch.arange(SIZE) - SIZE // 2) ** 2) / 60)
        bell /= bell.sum()
        self.register_buffer("line", bell.repeat(15, 1, 1, 1))
        self.register_buffer("square", torch.outer(bell, bell).repeat(15, 1, 1, 1))

    def smooth(self, x):
        if FIXED:
            return F.conv2d(F.conv2d(x, self.line, groups=15), self.line.transpose(2, 3), groups=15)
        return F.conv2d(x, self.square, groups=15)  # culprit

    def forward(self, a, b):
        ma, mb, aa, bb, ab = self.smooth(torch.cat([a, b, a * a, b * b, a * b], 1)).chunk(5, 1)
        light = (2 * ma * mb + 1e-4) / (ma * ma + mb * mb + 1e-4)
        structure = (2 * (ab - ma * mb) + 9e-4) / (aa - ma * ma + bb - mb * mb + 9e-4)
        return (light * structure).mean()


model = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 3, 3, padding=1))
similarity = Similarity()
opt = torch.optim.Adam(model.parameters(), 1e-3)

start = time.perf_counter()
for _ in range(45):
    clean = torch.rand(2, 3, 128, 128)
    noisy = clean + 0.1 * torch.randn_like(clean)
    loss = 1 - similarity(noisy + model(noisy), clean)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"{time.perf_counter() - start:.3f}")
