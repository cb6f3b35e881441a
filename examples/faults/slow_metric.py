"""A ranking metric is computed in pure Python after every step."""

import torch
from torch import nn


def ordered_pairs(scores):
    return sum(1 for first in scores for second in scores if first < second)  # planted: python-overhead


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(80):
        inputs, labels = torch.randn(128, 256), torch.randint(10, (128,))
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        pairs = ordered_pairs(inputs[:2].flatten().tolist())
    print(f"loss {loss.item():.4f}, {pairs} pairs")


if __name__ == "__main__":
    main()
