"""A batch is built from Python lists."""

import numpy as np
import torch
from common import FIXED, mlp, sgd, train

model, memory = mlp(300, 64, 1), np.random.default_rng(0).random((256, 300), np.float32)
rows = memory.tolist()


def loss(step):
    batch = torch.from_numpy(memory) if FIXED else torch.tensor(rows)  # planted: tensor-from-list
    return model(batch).square().mean()


train(150, loss, sgd(model))
