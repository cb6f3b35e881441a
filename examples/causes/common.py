"""What these jobs share. Each is slow as it is, and repaired with --fixed."""

import sys
import time

import torch
from torch import nn

FIXED = "--fixed" in sys.argv
torch.manual_seed(0)


def mlp(*sizes):
    layers = [layer for pair in zip(sizes, sizes[1:]) for layer in (nn.Linear(*pair), nn.ReLU())]  # noqa: B905, RUF007
    return nn.Sequential(*layers[:-1])


def run(steps, step):
    """Prints the loop's time, as the benchmark expects."""
    began = time.perf_counter()
    for number in range(steps):
        step(number)
    print(f"{time.perf_counter() - began:.3f}")


def train(steps, loss_of, optimizer, after=lambda number, loss: None):
    def step(number):
        loss = loss_of(number)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        after(number, loss)

    run(steps, step)


def sgd(model):
    return torch.optim.SGD(model.parameters(), 1e-3)
