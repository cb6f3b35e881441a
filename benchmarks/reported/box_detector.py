"""The epoch's checkpoint is written after every batch (eriklindernoren/PyTorch-YOLOv3#173)."""

import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
backbone = nn.Sequential(
    nn.Conv2d(3, 32, 3, 2, 1),
    nn.LeakyReLU(),
    nn.Conv2d(32, 128, 3, 2, 1),
    nn.LeakyReLU(),
    nn.Conv2d(128, 256, 3, 2, 1),
    nn.LeakyReLU(),
    nn.Flatten(),
    nn.Linear(4096, 1024),
    nn.LeakyReLU(),
).requires_grad_(False)
model = nn.Sequential(backbone, nn.Linear(1024, 4 * 4 * 5))
opt = torch.optim.SGD(model[1].parameters(), 1e-2, momentum=0.9)
images, boxes = torch.rand(24, 8, 3, 32, 32), torch.rand(24, 8, 80)
folder = tempfile.TemporaryDirectory()
SAVE_EVERY = 1

start = time.perf_counter()
for epoch in range(3):
    path = Path(folder.name) / f"epoch{epoch}.pt"
    for x, y in zip(images, boxes, strict=True):
        loss = F.smooth_l1_loss(model(x).sigmoid(), y)
        opt.zero_grad()
        loss.backward()
        opt.step()
        if not FIXED and epoch % SAVE_EVERY == 0:
            torch.save(model.state_dict(), path)  # culprit
    if FIXED and epoch % SAVE_EVERY == 0:
        torch.save(model.state_dict(), path)
print(f"{time.perf_counter() - start:.3f}")
folder.cleanup()
