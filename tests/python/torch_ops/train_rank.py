"""One rank under torchrun. It trains with each kind of group, and saves the results."""

import contextlib
import functools
import gc
import sys
import weakref
from unittest import mock

import torch
import torch.distributed as dist

import sednn
from sednn.torch import BatchNorm2d_NHWC, bnp
from sednn.torch.batch_norm import peers
from sednn.torch.batch_norm.mailboxes import GpuMailboxes, HostMailboxes

# The keywords of the norms, and whether their sums should pass through memory.
SETUPS = {
    "one machine": ({}, True),
    "streams": ({"multi_stream": True, "exchange": "ipc"}, True),
    "distributed": ({"exchange": "distributed"}, False),
    "two machines": ({"multi_stream": True}, False),
}


class Model(torch.nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.layers = torch.nn.ModuleList(
            torch.nn.Linear(n, 8, bias=False) for n in (3, 8, 8)
        )
        self.norms = torch.nn.ModuleList(norm(8, relu) for relu in (True, True, False))

    def forward(self, x):
        h = self.norms[0](self.layers[0](x))
        h = self.norms[1](self.layers[1](h), h)
        return self.norms[2](self.layers[2](h))


def make_model(norm):
    torch.manual_seed(0)
    return Model(norm)


def batches():
    """The two halves of each differ in mean, so a rank's own statistics would not do."""
    generator = torch.Generator().manual_seed(1)
    shift = torch.arange(4.0).view(4, 1, 1, 1)
    for _ in range(3):
        x, target = (torch.randn(4, 3, 3, n, generator=generator) for n in (3, 8))
        yield x + shift, target


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for x, target in batches:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), target).backward()
        optimizer.step()
    state = getattr(model, "module", model).state_dict()
    return {name: tensor.cpu() for name, tensor in state.items()}


def train_together(device, **keywords):
    model = make_model(functools.partial(BatchNorm2d_NHWC, bn_group=2, **keywords))
    parallel = torch.nn.parallel.DistributedDataParallel(
        model.to(device), broadcast_buffers=False
    )
    own = ([t.chunk(2)[dist.get_rank()].to(device) for t in pair] for pair in batches())
    with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce:
        state = train(parallel, own)
    model.norms[0].check()
    return {"state": state, "all_reduces": all_reduce.call_count}


def refusal(device):
    try:
        train_together(device, exchange="ipc", multi_stream=True)
    except sednn.UnsupportedError as error:
        return str(error)
    return "none"


def normalize_as_apex(x):
    """Shares a buffer from PyTorch's pool by its CUDA IPC handle."""
    buffer = torch.zeros(bnp.get_buffer_size(1), dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    _, handle, _, offset, *_ = buffer.untyped_storage()._share_cuda_()
    shared = [None, None]
    dist.all_gather_object(shared, (list(handle), offset))
    handle, offset = shared[1 - dist.get_rank()]
    handle = torch.tensor(handle, dtype=torch.uint8)
    data = bnp.get_data_ptr(buffer), bnp.get_remote_data_ptr(handle, offset), None, None
    scale, *rest = torch.zeros(6, x.shape[-1], device="cuda")
    arguments = (scale + 1, *rest, None, 0.1, 1e-5, False, *data, 2, None, 1, 16, False)
    y = bnp.bn_fwd_nhwc(x.cuda(), *arguments).cpu()
    bnp.close_remote_data(handle)
    dist.barrier()
    return y


def main(device):
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    apart = mock.patch.object(peers, "machine", lambda: str(rank))
    found = {}
    for name, (keywords, _) in SETUPS.items():
        with apart if name == "two machines" else contextlib.nullcontext():
            found[name] = train_together(device, **keywords)
    with apart:
        found["forced across machines"] = refusal(device)
    mailboxes = HostMailboxes if device == "cpu" else GpuMailboxes
    broken = mock.patch.object(mailboxes, "open", side_effect=OSError)
    with broken if rank == 1 else contextlib.nullcontext():
        found["forced without memory"] = refusal(device)
    if device == "cuda":
        found["apex"] = normalize_as_apex(next(batches())[1].chunk(2)[rank])
    torch.save(found, f"{rank}.pt")
    world = weakref.ref(dist.group.WORLD)
    gc.collect()  # The mocks hold the group in cycles.
    dist.destroy_process_group()
    assert world() is None, "gloo's threads may abort a process that exits under them"


if __name__ == "__main__":
    main(sys.argv[1])
