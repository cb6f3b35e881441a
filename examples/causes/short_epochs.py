"""Workers are started again for each epoch of four steps."""

from common import FIXED, mlp, sgd, train
from torch.utils.data import DataLoader

loader = DataLoader(range(64), 16, num_workers=1, persistent_workers=FIXED)  # planted: loader-restarts
model, batches = mlp(32, 512, 512, 512, 1), (batch for _ in range(40) for batch in loader)
train(160, lambda step: model(next(batches).repeat(32, 4).T / 64).square().mean(), sgd(model))
