"""The garbage collector is run by hand every few steps."""

import gc

import torch
from torch import nn


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(60):
        inputs, labels = torch.randn(128, 256), torch.randint(10, (128,))
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        if step % 5 == 0:
            gc.collect()  # planted: gc-pauses
    print(f"loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
