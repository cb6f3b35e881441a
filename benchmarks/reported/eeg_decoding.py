"""A pandas row looked up for each sample (braindecode/braindecode#89)."""

import sys
import time

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)


class Windows(Dataset):
    def __init__(self, count):
        rng = np.random.default_rng(0)
        self.signal = rng.standard_normal((8, count * 4 + 64), dtype=np.float32)
        onset = np.arange(count) * 4
        self.events = pd.DataFrame(
            {
                "subject": [f"s{i % 9}" for i in range(count)],
                "onset": onset,
                "end": onset + 64,
                "label": rng.integers(4, size=count),
            }
        )
        self.table = self.events[["onset", "end", "label"]].to_numpy() if FIXED else None

    def __len__(self):
        return len(self.events)

    def __getitem__(self, index):
        if FIXED:
            onset, end, label = self.table[index]
        else:
            onset, end, label = self.events.iloc[index][["onset", "end", "label"]]  # culprit
        return self.signal[:, onset:end].copy(), int(label)


model = nn.Sequential(nn.Conv1d(8, 24, 9), nn.ELU(), nn.AvgPool1d(4), nn.Flatten(), nn.Linear(24 * 14, 4))
opt = torch.optim.Adam(model.parameters(), 1e-3)
loader = DataLoader(Windows(64 * 110), batch_size=64, shuffle=True)

start = time.perf_counter()
for windows, labels in loader:
    loss = F.cross_entropy(model(windows), labels)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"{time.perf_counter() - start:.3f}")
