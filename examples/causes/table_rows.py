"""A DataLoader stacks the rows of one tensor again."""

import torch
from common import FIXED, mlp, sgd, train
from torch.utils.data import DataLoader, TensorDataset

rows, model = torch.randn(81_920, 24), mlp(24, 64, 1)
loader = DataLoader(TensorDataset(rows, rows[:, 0]), 1024, shuffle=True)
indexed = ((rows[ids],) for ids in torch.randperm(len(rows)).split(1024))
batches = indexed if FIXED else iter(loader)  # planted: row-by-row
train(80, lambda step: model(next(batches)[0]).square().mean(), sgd(model))
