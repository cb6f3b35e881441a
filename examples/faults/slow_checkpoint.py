"""A checkpoint is uploaded on the training thread after every 20th step."""

import io
import time

import torch
from torch import nn


def upload(data):
    time.sleep(0.25)  # planted: stall


def save_checkpoint(model):
    buffer = io.BytesIO()
    torch.save(model.state_dict(), buffer)
    upload(buffer.getvalue())


def main():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(110):
        inputs, labels = torch.randn(128, 256), torch.randint(10, (128,))
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        if step % 20 == 19:
            save_checkpoint(model)
    print(f"loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
