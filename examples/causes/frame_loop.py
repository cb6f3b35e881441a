"""A sequence is indexed frame by frame."""

import torch
from common import FIXED, sgd, train
from torch import nn


class Smoother(nn.Linear):
    def forward(self, x):
        x = super().forward(x)
        frames, state = x.unbind() if FIXED else x, 0
        for time in range(len(x)):
            frame = frames[time]  # planted: costly-backward
            state = torch.tanh(state + frame)
        return state


model = Smoother(8, 256)
train(30, lambda step: model(torch.randn(96, 64, 8)).mean(), sgd(model))
