"""The model is saved after every step."""

import tempfile

import torch
from common import FIXED, mlp, sgd, train


def after(step, loss):
    if not FIXED or step % 100 == 99:
        torch.save(model.state_dict(), f"{folder}/model.pt")  # planted: frequent-saving


model = mlp(512, 1024, 1024, 1)
with tempfile.TemporaryDirectory() as folder:
    train(100, lambda step: model(torch.randn(8, 512)).square().mean(), sgd(model), after)
