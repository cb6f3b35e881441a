"""Each step takes the first batch of a new pass."""

from common import FIXED, mlp, sgd, train
from torch.utils.data import DataLoader

model, loader = mlp(32, 512, 512, 1), DataLoader(range(500_000), 32, shuffle=True)
batches = iter(loader)


def loss(step):
    ids = next(batches) if FIXED else next(iter(loader))  # planted: loader-restarts
    return model(ids[:, None].expand(-1, 32) / 1e6).square().mean()


train(60, loss, sgd(model))
