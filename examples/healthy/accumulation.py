"""Gradient accumulation over batches whose size varies widely."""

import torch
from torch import nn


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(80):
        optimizer.zero_grad()
        for _ in range(4):
            size = int(torch.randn(()).mul(1.2).exp().mul(64).clamp(4, 4096))
            loss = nn.functional.cross_entropy(model(torch.randn(size, 256)), torch.randint(10, (size,)))
            (loss / 4).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    print(f"loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
