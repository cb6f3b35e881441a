"""Every step's hidden activations are kept for a plot at the end."""

import torch
from torch import nn


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    kept = []

    def keep(module, inputs, output):
        kept.append(output)  # planted: memory-growth

    model[1].register_forward_hook(keep)
    for _ in range(600):
        inputs, labels = torch.randn(128, 256), torch.randint(10, (128,))
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.4f}, {len(kept)} activations")


if __name__ == "__main__":
    main()
