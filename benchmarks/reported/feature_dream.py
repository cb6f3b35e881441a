"""Weight gradients computed while only the image is optimised (Mayukhdeb/torch-dreams#14)."""

import sys
import time

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
net = nn.Sequential(
    nn.Conv2d(3, 32, 3, 2, 1),
    nn.ReLU(),
    nn.Conv2d(32, 128, 3, 2, 1),
    nn.ReLU(),
    nn.Conv2d(128, 256, 3, 2, 1),
    nn.ReLU(),
    nn.Flatten(),
    nn.Linear(256 * 16, 2048),
    nn.ReLU(),
    nn.Linear(2048, 1024),
)
net.eval()  # culprit
if FIXED:
    net.requires_grad_(False)
image = nn.Parameter(torch.rand(1, 3, 32, 32))
opt = torch.optim.Adam([image], 0.02)

start = time.perf_counter()
for _ in range(60):
    shift = torch.randint(-2, 3, (2,)).tolist()
    loss = -net(image.roll(shift, (2, 3)))[:, 17].mean()
    opt.zero_grad()
    loss.backward()  # culprit
    opt.step()
    with torch.no_grad():
        image.clamp_(0, 1)
print(f"{time.perf_counter() - start:.3f}")
