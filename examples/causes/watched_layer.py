"""Each step registers another hook."""

import torch
from common import FIXED, mlp, sgd, train

model, seen = mlp(64, 256, 1), {}


def note(module, inputs, output):
    seen["mean"] = output.detach().abs().mean()


def loss(step):
    if not FIXED or step == 0:
        model[0].register_forward_hook(note)  # planted: repeated-setup
    return model(torch.randn(256, 64)).square().mean()


train(250, loss, sgd(model))
