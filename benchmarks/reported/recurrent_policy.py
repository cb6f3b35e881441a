"""Python's own sum and max over a tensor (ray-project/ray#28388)."""

import sys
import time

import torch
from torch import nn
from torch.nn import functional as F

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)


class Batch:
    def __init__(self, observations, actions, lengths):
        self.observations, self.actions, self.lengths = observations, actions, lengths
        if FIXED:
            self.longest = int(lengths.max())
            self.count = int(lengths.sum())
        else:
            self.longest = int(max(lengths))  # culprit
            self.count = int(sum(lengths))  # culprit


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory = nn.RNN(4, 16, batch_first=True)
        self.choose = nn.Linear(16, 2)

    def forward(self, x):
        return self.choose(self.memory(x)[0])


model = Policy()
opt = torch.optim.Adam(model.parameters(), 1e-3)
observations, actions = torch.randn(8000, 2, 4), torch.randint(2, (8000, 2))
lengths = torch.randint(1, 3, (8000,))

start = time.perf_counter()
for _ in range(170):
    rows = torch.randint(8000, (2000,))
    batch = Batch(observations[rows], actions[rows], lengths[rows])
    valid = torch.arange(batch.longest) < batch.lengths[:, None]
    errors = F.cross_entropy(model(batch.observations).transpose(1, 2), batch.actions, reduction="none")
    loss = (errors * valid).sum() / batch.count
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"{time.perf_counter() - start:.3f}")
