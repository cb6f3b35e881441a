"""Anomaly detection is left on."""

import torch
from common import FIXED, mlp, sgd, train

torch.autograd.set_detect_anomaly(not FIXED)  # planted: anomaly-detection
model = mlp(32, 96, 96, 96, 96, 1)
train(300, lambda step: model(torch.randn(256, 32)).square().mean(), sgd(model))
