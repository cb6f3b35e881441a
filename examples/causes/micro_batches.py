"""DDP reduces the gradients after each of eight micro-batches."""

import contextlib
import tempfile

import torch
import torch.distributed as dist
from common import FIXED, mlp, run, sgd
from torch import nn


def main(rank, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    model = nn.parallel.DistributedDataParallel(mlp(1024, 1024, 1024))
    optimizer = sgd(model)

    def step(number):
        for last in [False] * 7 + [True]:
            with model.no_sync() if FIXED and not last else contextlib.nullcontext():
                model(torch.randn(4, 1024)).mean().backward()  # planted: ddp-every-batch
        optimizer.step()
        optimizer.zero_grad()

    run(26, step)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(main, (f"{folder}/store",), 2)
