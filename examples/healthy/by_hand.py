"""A contrastive loss outside any module and a hand-written update rule: most time is "other"."""

import torch
from torch import nn


def main():
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(64, 1024), nn.ReLU(), nn.Linear(1024, 256))
    velocities = [torch.zeros_like(parameter) for parameter in encoder.parameters()]
    memory = torch.randn(8192, 256)
    for _ in range(80):
        scores = encoder(torch.randn(64, 64)) @ memory.T / 16
        loss = (scores.logsumexp(1) - scores[:, 0]).mean()
        encoder.zero_grad()
        loss.backward()
        with torch.no_grad():
            for parameter, velocity in zip(encoder.parameters(), velocities, strict=True):
                velocity *= 0.9
                velocity += parameter.grad
                parameter -= 0.01 * velocity
            memory = 0.99 * memory + 0.01
    print(f"loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
