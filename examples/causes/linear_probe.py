"""Only the head learns, but the backbone is not frozen."""

import torch
from common import FIXED, mlp, train
from torch import nn

backbone, head = mlp(256, 512, 512, 512), nn.Linear(512, 4)
backbone.requires_grad_(not FIXED)
optimizer = torch.optim.SGD(head.parameters(), 1e-3)  # planted: unheld-gradients
train(100, lambda step: head(backbone(torch.randn(256, 256))).square().mean(), optimizer)
