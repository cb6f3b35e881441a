"""Every item is smoothed in pure Python, in calls too short for a sampler to see."""

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


def smooth(values):
    return [sum(values[max(i - 20, 0) : i + 20]) / 40 for i in range(len(values))]  # planted: input-bound


class Signals(Dataset):
    def __init__(self, size):
        self.signals = torch.randn(size, 256).tolist()

    def __len__(self):
        return len(self.signals)

    def __getitem__(self, index):
        signal = smooth(self.signals[index])
        return torch.tensor(signal), index % 10


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for inputs, labels in DataLoader(Signals(2560), batch_size=32, shuffle=True):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
