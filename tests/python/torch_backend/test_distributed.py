"""DDP, FSDP2 and tensor parallelism, on two gloo ranks."""

import os
import subprocess
import sys

import pytest
import torch
import train_distributed


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    subprocess.run(
        [sys.executable, train_distributed.__file__],
        cwd=folder,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        check=True,
        timeout=300,
    )
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("way", ["ddp", "fsdp2", "tensor_parallel"])
def test_two_ranks_train_as_one_eager_process_does(ranks, way):
    model = train_distributed.make_model()
    want = train_distributed.train(model, model)
    for rank in ranks:
        assert "region" in rank[way]["events"]
        torch.testing.assert_close(rank[way]["state"], want)


def test_ddp_starts_a_collective_before_the_backward_has_ended(ranks):
    events = ranks[0]["ddp"]["events"]
    last_step = events[len(events) * 2 // 3 :]
    assert "region" in last_step[last_step.index("collective") :]


def test_tensor_parallel_weights_stay_sharded(ranks):
    shapes = ranks[0]["tensor_parallel"]["shapes"]
    assert (train_distributed.HIDDEN // 2, 16) in shapes
    assert not any(train_distributed.HIDDEN in dims for dims in shapes)
