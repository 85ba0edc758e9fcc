"""Groups of several ranks."""

import concurrent.futures
import os
import pathlib
import subprocess
import sys
import threading

import pytest
import torch
from norm_checks import PlainNorm, randomized, results
from torch.testing import assert_close
from train_rank import SETUPS, batches, make_model, train

import sednn
from sednn.torch import bnp
from sednn.torch.batch_norm import peers

CLOSE = {"rtol": 1e-4, "atol": 1e-5}
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def torchrun(ranks, folder, *arguments):
    script = pathlib.Path(__file__).with_name("train_rank.py")
    launcher = [sys.executable, "-m", "torch.distributed.run"]
    loopback = "--rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1"
    subprocess.run(
        [*launcher, *loopback.split(), f"--nproc-per-node={ranks}", script, *arguments],
        cwd=folder,
        env=os.environ | LOOPBACK,
        check=True,
        timeout=300,
    )
    return [torch.load(folder / f"{rank}.pt") for rank in range(ranks)]


def test_two_processes_match_one_on_the_joined_batch(tmp_path, device):
    want = train(make_model(PlainNorm), batches())
    first, second = torchrun(2, tmp_path, device)
    for name, (_, through_memory) in SETUPS.items():
        assert_close(first[name]["state"], want, **CLOSE)
        assert_close(second[name]["state"], first[name]["state"], rtol=0, atol=0)
        assert (first[name]["all_reduces"] == 0) == through_memory
    for rank in (first, second):
        assert "one machine" in rank["forced across machines"]
        assert "IPC failed on rank 1" in rank["forced without memory"]
    if device == "cuda":
        joined = torch.cat([first["apex"], second["apex"]])
        assert_close(joined, PlainNorm(8)(next(batches())[1]), **CLOSE)


def test_four_ranks_make_two_groups(tmp_path):
    script = pathlib.Path(__file__).with_name("fork_ranks.py")
    subprocess.run(
        [sys.executable, script],
        cwd=tmp_path,
        env=os.environ | LOOPBACK,
        check=True,
        timeout=300,
    )
    x = torch.load(tmp_path / "x.pt")
    want = torch.cat([PlainNorm(4)(group) for group in x.chunk(2)])
    found = [torch.load(tmp_path / f"{rank}.pt") for rank in range(4)]
    for exchange in ("ipc", "distributed"):
        assert_close(torch.cat([ys[exchange] for ys in found]), want, **CLOSE)


@pytest.fixture
def rank(monkeypatch):
    """Lets threads stand for the ranks of apex's functions."""
    own = threading.local()
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: own.number)
    return own


def group_arguments(buffers, number):
    size = len(buffers)
    partners = (number ^ bit for bit in (0, 1, 2, 4))
    data = [bnp.get_data_ptr(buffers[i]) if i < size else None for i in partners]
    return *data, size, None, 1, 120, False


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_the_functions_of_apex_join_unequal_batches(rank, steps):
    torch.manual_seed(0)
    size = 2**steps
    buffers = torch.zeros(size, bnp.get_buffer_size(steps), dtype=torch.uint8)
    counts = [3, 0, 1, 2, 1, 1, 0, 2][:size]
    x, dy = torch.randn(2, sum(counts), 2, 3, 6)
    theirs = randomized(PlainNorm(6))
    before = [t.clone() for t in theirs.state_dict().values()][:4]

    def run(number):
        rank.number = number
        state = [t.clone() for t in before]
        shared = (*state, *torch.empty(2, 6), None, 0.1, 1e-5, False)
        shared += group_arguments(buffers, number)
        own_x, own_dy = x.split(counts)[number], dy.split(counts)[number]
        y = bnp.bn_fwd_nhwc(own_x, *shared)
        return y, *bnp.bn_bwd_nhwc(own_x, own_dy, *shared), state

    with concurrent.futures.ThreadPoolExecutor(size) as pool:
        ys, dxs, dscales, dbiases, states = zip(
            *pool.map(run, range(size)), strict=True
        )
    y, (dx, dscale, dbias), after = results(theirs, dy, x)
    assert_close((torch.cat(ys), torch.cat(dxs)), (y, dx), **CLOSE)
    assert_close(dscales, [dscale / size] * size, **CLOSE)
    assert_close(dbiases, [dbias / size] * size, **CLOSE)
    assert_close(states, [list(after.values())[:4]] * size, **CLOSE)


@pytest.mark.parametrize("steps", [1, 2])
def test_a_missing_peer_is_an_error(rank, monkeypatch, steps):
    monkeypatch.setattr(peers, "TIMEOUT_SECONDS", 0.02)
    rank.number = 8  # No other test's link has this rank.
    buffers = torch.zeros(2**steps, bnp.get_buffer_size(steps), dtype=torch.uint8)
    vectors = torch.ones(6, 4)
    arguments = (*vectors, None, 0.1, 1e-5, False, *group_arguments(buffers, 0))
    with pytest.raises(sednn.Error, match="waited 20ms for a peer"):
        bnp.bn_fwd_nhwc(torch.randn(2, 3, 3, 4), *arguments)
    assert_close(vectors[2:4], torch.ones(2, 4))
