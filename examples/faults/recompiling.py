"""A compiled function is given a tag that changes, so it is compiled again and again."""

import torch
from torch import nn


@torch.compile(backend="aot_eager")
def objective(logits, labels, stage):
    return nn.functional.cross_entropy(logits, labels, label_smoothing=0.1 if stage == "stage 0" else 0.0)


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(70):
        inputs, labels = torch.randn(128, 256), torch.randint(10, (128,))
        optimizer.zero_grad()
        loss = objective(model(inputs), labels, f"stage {step // 10}")  # planted: recompilation
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
