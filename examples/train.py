"""A small convolutional network learns to tell apart noisy stripe patterns. No profiling code."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

CLASSES = 4


def make_dataset(size):
    labels = torch.randint(CLASSES, (size,))
    stripes = torch.sin(torch.linspace(0, 6.28, 16) * (labels[:, None] + 1))
    images = stripes[:, None, None, :] + 2 * torch.randn(size, 1, 16, 16)
    return TensorDataset(images, labels)


def main():
    torch.manual_seed(0)
    loader = DataLoader(make_dataset(2560), batch_size=64, shuffle=True)
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 8 * 8, CLASSES),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for epoch in range(3):
        for images, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
