"""apex's all-reduce for 2, 4 or 8 ranks: recursive doubling, in the caller's buffers."""

import functools

import torch
from torch import Tensor

import sednn
from sednn import _native
from sednn.torch import eager
from sednn.torch.batch_norm import peers

PAIR_BYTES = _native.PeerGroup.mailbox_bytes(2)
_summations = _native.ExecutableCache(1024)


@functools.lru_cache(maxsize=1024)
def connect(device: torch.device, rank: int, own: int, *partners: int) -> peers.Link:
    """In step t a rank exchanges sums with rank xor 2^t, in part t of their buffers."""
    eager.refuse_capture(device)
    opened = sednn.open_device(device)
    pairs = []
    for step, partner in enumerate(partners):
        side = rank >> step & 1
        both = (partner, own) if side else (own, partner)
        mailboxes = [start + step * PAIR_BYTES for start in both]
        pairs.append(_native.PeerGroup(opened, side, mailboxes, peers.TIMEOUT_SECONDS))
    if len(pairs) == 1:
        return peers.Link(pairs[0])

    def all_reduce(sums: Tensor) -> None:
        sizes = (len(sums), len(pairs))
        executable = _summations.get(
            (device, *sizes),
            lambda: eager.compile_for(device, _sum_in_steps(*sizes), tuning="off"),
        )
        in_place = [sums, *(pair.state for pair in pairs)]
        workspace = eager.scratch(device, executable.workspace_size)
        executable.run(in_place * 2, workspace, raw=True)

    return peers.Link(
        exchange=_native.Exchange(2 ** len(pairs), all_reduce), pairs=pairs
    )


def _sum_in_steps(count: int, steps: int) -> sednn.Graph:
    b = sednn.Builder()
    total = b.input("sums", "f64", [count])
    states = {}
    for name in (f"state{step}" for step in range(steps)):
        state = b.input(name, "i64", [_native.PEER_STATE_WORDS])
        total, states[name] = b.group_sum(total, state).results
    for name, value in {"sums": total, **states}.items():
        b.output(name, value, aliases=name)
    return b.build()
