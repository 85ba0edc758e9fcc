"""Four ranks in groups of two. Forking spares each the import of PyTorch."""

import pathlib

import torch
import torch.distributed as dist

from sednn.torch import BatchNorm2d_NHWC


def run(rank, x):
    store = pathlib.Path("store").absolute().as_uri()
    dist.init_process_group("gloo", store, world_size=4, rank=rank)
    found = {
        exchange: BatchNorm2d_NHWC(4, bn_group=2, exchange=exchange)(x.chunk(4)[rank])
        for exchange in ("ipc", "distributed")
    }
    torch.save(found, f"{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.manual_seed(0)
    x = torch.randn(8, 3, 3, 4) + torch.arange(8.0).view(8, 1, 1, 1)
    torch.save(x, "x.pt")
    torch.multiprocessing.start_processes(run, (x,), nprocs=4, start_method="fork")
