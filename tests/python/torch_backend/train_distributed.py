"""Two ranks train one model in each of PyTorch's ways, compiled and eagerly."""

import copy
import pathlib

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, parallel

import sednn.torch  # noqa: F401 (It registers the backend.)
from sednn.torch.dynamo.region import Region

HIDDEN = 8192  # A block's parameters then fill DDP's smallest bucket, of 1 MiB.


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up = nn.LayerNorm(16), nn.Linear(16, HIDDEN)
        self.down = nn.Linear(HIDDEN, 16)

    def forward(self, x):
        return x + self.down(nn.functional.gelu(self.up(self.norm(x))))


def make_model():
    torch.manual_seed(0)
    return nn.Sequential(Block(), Block(), Block())


def batches():
    return torch.randn(3, 8, 16, generator=torch.Generator().manual_seed(1))


def train(model, call, share=lambda x: x):
    optimizer = torch.optim.SGD(model.parameters(), 0.01, foreach=False)
    for x in batches():
        optimizer.zero_grad()
        call(share(x)).square().mean().backward()
        optimizer.step()
    return {
        name: (p.full_tensor() if isinstance(p, DTensor) else p).detach().clone()
        for name, p in model.named_parameters()
    }


def own_half(x):
    return x.chunk(2)[dist.get_rank()]


def ddp(model, events):
    wrapped = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)

    def reduce(_, bucket):
        events.append("collective")
        work = dist.all_reduce(bucket.buffer().div_(2), async_op=True)
        return work.get_future().then(lambda done: done.value()[0])

    wrapped.register_comm_hook(None, reduce)
    return train(model, torch.compile(wrapped, backend="sednn"), own_half)


def fsdp2(model, _):
    mesh = init_device_mesh("cpu", (2,))
    for block in model:
        block.compile(backend="sednn", options={"strict": True})
        fully_shard(block, mesh=mesh)
    return train(fully_shard(model, mesh=mesh), model, own_half)


def tensor_parallel(model, _):
    mesh = init_device_mesh("cpu", (2,))
    plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
    for block in model:
        parallel.parallelize_module(block, mesh, copy.deepcopy(plan))
    return train(model, torch.compile(model, backend="sednn", fullgraph=True))


def run(rank):
    store = pathlib.Path("store").absolute().as_uri()
    dist.init_process_group("gloo", store, world_size=2, rank=rank)
    found, run_region = {}, Region.run
    for way in (ddp, fsdp2, tensor_parallel):
        events, shapes = [], set()

        def watched(self, *arguments, events=events, shapes=shapes):
            events.append("region")
            shapes.update(tuple(x.shape) for x in arguments if torch.is_tensor(x))
            return run_region(self, *arguments)

        Region.run = watched
        torch.compiler.reset()
        state = way(make_model(), events)
        found[way.__name__] = {"state": state, "events": events, "shapes": list(shapes)}
    torch.save(found, f"{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(run, nprocs=2, start_method="fork")
