"""Two DataLoader workers cannot keep up with slow storage."""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


def download(index):
    time.sleep(0.002)  # planted: input-bound
    return torch.full((256,), index / 1000)


class Remote(Dataset):
    def __len__(self):
        return 1600

    def __getitem__(self, index):
        return download(index), index % 10


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for inputs, labels in DataLoader(Remote(), batch_size=20, num_workers=2):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
