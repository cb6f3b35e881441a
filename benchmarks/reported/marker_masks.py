"""The model is loaded from its checkpoint at each call (teamtomo/fidder#39)."""

import functools
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        widths = [1, 16, 32, 64, 128, 256, 256]
        self.down = nn.Sequential(
            *[
                nn.Sequential(
                    nn.Conv2d(widths[i], widths[i + 1], 3, 2, 1), nn.BatchNorm2d(widths[i + 1]), nn.ReLU()
                )
                for i in range(6)
            ]
        )
        self.up = nn.Sequential(nn.Conv2d(256, 1024, 1), nn.PixelShuffle(32), nn.Upsample(scale_factor=2))

    def forward(self, x):
        return self.up(self.down(x))


def restore(path):
    model = Segmenter()  # culprit
    model.load_state_dict(torch.load(path))  # culprit
    return model.eval()


if FIXED:
    restore = functools.cache(restore)


@torch.no_grad()
def find_markers(image, path):
    model = restore(path)  # culprit
    image = (image - image.mean()) / image.std()
    return model(image[None, None])[0, 0].sigmoid() > 0.5


folder = tempfile.TemporaryDirectory()
weights = Path(folder.name) / "segmenter.pt"
torch.save(Segmenter().state_dict(), weights)
areas = []

start = time.perf_counter()
for _ in range(100):
    areas.append(int(find_markers(torch.rand(256, 256), weights).sum()))
print(f"{time.perf_counter() - start:.3f}")
folder.cleanup()
