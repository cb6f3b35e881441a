"""A running statistic is computed again from the whole history in every step."""

import torch
from torch import nn


def typical(history):
    return sorted(history)[len(history) // 2]  # planted: slowdown


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    history = []
    for _ in range(150):
        inputs, labels = torch.randn(128, 256), torch.randint(10, (128,))
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        history += inputs[:3].flatten().tolist()
        middle = typical(history)
    print(f"loss {loss.item():.4f}, typical input {middle:.4f}")


if __name__ == "__main__":
    main()
