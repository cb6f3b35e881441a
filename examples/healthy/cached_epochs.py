"""DataLoader workers, evaluation after each epoch, and a cache that fills in the first one."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(256, 2048), nn.ReLU(), nn.Linear(2048, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    dataset = TensorDataset(torch.randn(5120, 256), torch.randint(10, (5120,)))
    loader = DataLoader(dataset, batch_size=128, num_workers=1)
    cache = {}
    for epoch in range(4):
        for index, (inputs, labels) in enumerate(loader):
            if index not in cache:
                cache[index] = inputs.repeat(16, 1)
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(inputs), labels)
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            right = sum((model(x).argmax(1) == y).sum() for x, y in DataLoader(dataset, batch_size=512))
        print(f"epoch {epoch}: accuracy {right / len(dataset):.3f}")


if __name__ == "__main__":
    main()
