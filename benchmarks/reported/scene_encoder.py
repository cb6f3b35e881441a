"""Attention weights are computed and thrown away (lyuwenyu/RT-DETR#678)."""

import sys
import time

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)


class Layer(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.attention = nn.MultiheadAttention(width, 8, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x, places):
        keys = x + places
        if FIXED:
            mixed, _ = self.attention(keys, keys, x, need_weights=False)
        else:
            mixed, _ = self.attention(keys, keys, x)  # culprit
        x = self.first(x + mixed)
        return self.second(x + self.mlp(x))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 64, 4, 4)
        self.places = nn.Parameter(torch.randn(28 * 28, 64))
        self.layer = Layer(64)
        self.classes = nn.Linear(64, 20)

    def forward(self, image):
        return self.classes(self.layer(self.patches(image).flatten(2).transpose(1, 2), self.places))


model = Encoder().eval()
found = []

start = time.perf_counter()
with torch.inference_mode():
    for _ in range(75):
        found.append(model(torch.rand(1, 3, 112, 112)).amax(1).argmax().item())
print(f"{time.perf_counter() - start:.3f}")
