"""Broadcast and sum in place of a matrix product (pyg-team/pytorch_geometric#7766)."""

import sys
import time

import torch
from torch import nn
from torch.nn import functional as F

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)
NODES, EDGES, WIDTH, HEADS = 2000, 8000, 192, 16


class EdgeAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(64, WIDTH)
        self.probe = nn.Parameter(torch.randn(HEADS, WIDTH) * 0.05)
        self.out = nn.Linear(WIDTH, 7)

    def forward(self, x, source, target):
        h = self.project(x).relu()
        score = h @ self.probe.T if FIXED else (h[:, None, :] * self.probe).sum(-1)  # culprit
        gate = torch.sigmoid(score.index_select(0, source) + score.index_select(0, target)).mean(
            1, keepdim=True
        )
        votes = self.out(h)
        return votes.index_add(0, target, gate * votes.index_select(0, source))


model = EdgeAttention()
opt = torch.optim.Adam(model.parameters(), 1e-2)
papers, topics = torch.randn(NODES, 64), torch.randint(7, (NODES,))
source, target = torch.randint(NODES, (2, EDGES))

start = time.perf_counter()
for _ in range(65):
    loss = F.cross_entropy(model(papers, source, target), topics)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"{time.perf_counter() - start:.3f}")
