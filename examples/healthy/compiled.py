"""torch.compile with a smaller last batch and evaluation, each of which compiles once more."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    model = torch.compile(model, backend="aot_eager")
    loader = DataLoader(TensorDataset(torch.randn(2000, 256), torch.randint(10, (2000,))), batch_size=64)
    for _ in range(3):
        for inputs, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(inputs), labels)
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            print(sum(int((model(x).argmax(1) == y).sum()) for x, y in loader))


if __name__ == "__main__":
    main()
