"""Launches that come again with the same buffers, which are then replayed."""

import threading

import pytest
import torch
from frontend_script import MODES, A, Script, check_product, close, product

import sednn
import sednn.frontend as cudnn
from sednn import _native

OFTEN = 40


def scaling(device):
    b = sednn.Builder()
    b.output("y", b.input("x", "f32", A.shape) * b.scalar("factor"))
    executable = sednn.compile(b.build(), device=device, tuning="off")
    declared = [_native.Declaration("f32", A.shape, A.stride())] * 3
    return _native.Repeats(executable._native, declared), A.to(device, copy=True)


def test_a_replay_follows_its_buffers_contents_and_scalars(device):
    repeats, x = scaling(device)
    outputs = [torch.empty_like(x) for _ in range(2)]
    for step in range(1, OFTEN):
        x.copy_(A * step)
        for factor in (2, 3):
            for y in outputs:
                repeats.run([x, factor, y], None, None)
                close(y, A * step * factor)
    assert repeats.recordings == 4


def test_a_recorded_address_is_still_checked(device):
    repeats, x = scaling(device)
    y = torch.empty_like(x)
    for _ in range(OFTEN):
        repeats.run([x, 2, y], None, None)
    assert repeats.recordings == 1
    for _ in range(OFTEN):
        with pytest.raises(ValueError, match="needs 512 bytes, got 64"):
            repeats.run([x, 2, y[0, 0]], None, None)
    with pytest.raises(ValueError, match="declared as f32, but the array holds i32"):
        repeats.run([x, 2, y.view(torch.int32)], None, None)


def test_recordings_are_limited_and_only_of_what_repeats(device):
    repeats, x = scaling(device)
    y = torch.empty_like(x)
    for factor in range(1000):
        repeats.run([x, factor, y], None, None)
    assert repeats.recordings == 0
    for factor in range(100):
        for _ in range(OFTEN):
            repeats.run([x, factor, y], None, None)
        close(y, A * factor)
    assert repeats.recordings == 64


def test_threads_share_the_recordings(device):
    repeats, x = scaling(device)
    outputs = [torch.empty_like(x) for _ in range(4)]

    def launch(y, factor):
        for _ in range(OFTEN):
            repeats.run([x, factor, y], None, None)

    threads = [
        threading.Thread(target=launch, args=(y, i)) for i, y in enumerate(outputs)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert repeats.recordings == 4
    for i, y in enumerate(outputs):
        close(y, A * i)


@pytest.mark.gpu
def test_recording_and_dropping_spare_a_capture_on_another_stream():
    s, y = product("cuda")
    s.g.build(MODES)
    workspace, captured = s.workspace(), torch.cuda.CUDAGraph()
    s.g.execute(s.pack, workspace)
    pack, other, counter = s.pack, torch.cuda.Stream(), torch.zeros(1, device="cuda")
    check_product(pack[y])
    cudnn.set_stream(s.handle, other.cuda_stream)
    with torch.cuda.graph(captured):
        for _ in range(OFTEN):
            s.g.execute(pack, workspace)
        del s
        counter += 1
    captured.replay()
    torch.cuda.synchronize()
    check_product(pack[y])
    assert counter.item() == 1


@pytest.mark.gpu
def test_memory_may_be_freed_and_come_back_at_its_address():
    s = Script("cuda", torch.bfloat16)
    q, k, v, do = torch.randn(4, 2, 4, 128, 64).bfloat16()
    leaves = [x.float().requires_grad_() for x in (q, k, v)]
    o = torch.nn.functional.scaled_dot_product_attention(*leaves)
    stats = (leaves[0] @ leaves[1].mT / 8).logsumexp(-1, keepdim=True)
    inputs = [s.input(x) for x in (q, k, v, o.bfloat16(), do, stats)]
    dq, *others = s.g.sdpa_backward(*inputs, attn_scale=0.125)
    s.run(dq, *others)
    (want,) = torch.autograd.grad(o, leaves[0], do.float())
    addresses = []
    for _ in range(4):
        workspace = torch.full([64 << 20], 255, dtype=torch.uint8, device="cuda")
        addresses.append(workspace.data_ptr())
        for _ in range(OFTEN):
            s.pack[dq].zero_()
            s.g.execute(s.pack, workspace)
            close(s.pack[dq], want, rtol=2e-2, atol=2e-2)
        del workspace
        torch.cuda.empty_cache()
    assert len(set(addresses)) < len(addresses)
