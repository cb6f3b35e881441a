"""A whole recording is read for each short clip (kitzeslab/opensoundscape#403)."""

import sys
import tempfile
import time
import wave
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
RATE, SECONDS, CLIP = 16000, 75, 8000


class Clips(Dataset):
    def __init__(self, paths, count):
        rng = np.random.default_rng(1)
        self.items = [
            (paths[i % len(paths)], int(rng.integers(RATE * SECONDS - CLIP)), i % 5) for i in range(count)
        ]

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        path, offset, bird = self.items[index]
        with wave.open(str(path)) as file:
            if FIXED:
                file.setpos(offset)
                clip = np.frombuffer(file.readframes(CLIP), np.int16).astype(np.float32) / 32768
            else:
                raw = file.readframes(file.getnframes())  # culprit
                audio = np.frombuffer(raw, np.int16).astype(np.float32) / 32768  # culprit
                clip = audio[offset : offset + CLIP].copy()
        return clip[None], bird


folder = tempfile.TemporaryDirectory()
paths = [Path(folder.name) / f"site{i}.wav" for i in range(4)]
for i, path in enumerate(paths):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(np.random.default_rng(i).integers(-9000, 9000, RATE * SECONDS, np.int16).tobytes())
model = nn.Sequential(
    nn.Conv1d(1, 32, 64, 16),
    nn.ReLU(),
    nn.Conv1d(32, 64, 9, 2),
    nn.ReLU(),
    nn.AdaptiveAvgPool1d(1),
    nn.Flatten(),
    nn.Linear(64, 5),
)
opt = torch.optim.Adam(model.parameters(), 1e-3)

start = time.perf_counter()
for clips, birds in DataLoader(Clips(paths, 8 * 42), batch_size=8):
    loss = F.cross_entropy(model(clips), birds)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"{time.perf_counter() - start:.3f}")
folder.cleanup()
