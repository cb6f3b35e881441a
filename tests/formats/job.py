"""The job that version-1/ is a run of.

PROF_OPTIONS='start=1 with_stack=1 with_modules=1 with_flops=1 profile_memory=1 data_process=1
    profile_communication=1 parallel_strategy=1 profile_framework=all' torchrun --nproc-per-node 2 job.py
"""

import time

import torch
import torch.distributed as dist


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 80

    def __getitem__(self, index):
        time.sleep(0.01 * dist.get_rank())
        return torch.randn(8)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in torch.utils.data.DataLoader(Rows(), batch_size=2):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    dist.destroy_process_group()
