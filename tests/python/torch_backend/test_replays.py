"""A compiled call that repeats is replayed, and stays right."""

import copy
import threading

import pytest
import torch
from eager_comparison import assert_near, block, compiled, step

import sednn

OFTEN = 24


@pytest.fixture
def executables(monkeypatch):
    made, compile = [], sednn.compile
    monkeypatch.setattr(
        sednn, "compile", lambda *a, **k: made.append(compile(*a, **k)) or made[-1]
    )
    return made


def assert_replayed(executables, device):
    """The CPU's allocator need not give the same addresses again."""
    if device == "cuda":
        assert all(x.recordings > 0 for x in executables)


@pytest.mark.parametrize(
    "mode", ["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]
)
def test_every_mode_is_accepted(device, mode):
    x = torch.randn(8, device=device)
    call = torch.compile(lambda x: x.sin() + 1, backend="sednn", mode=mode)
    torch.testing.assert_close(call(x), x.sin() + 1)


def test_training_follows_weights_that_change_in_place(device, executables):
    model, x = block(device)
    twin, call = copy.deepcopy(model), compiled(model)
    for _ in range(OFTEN):
        assert_near(step(call, model, x), step(twin, twin, x), 1e-3)
        for parameter in (*model.parameters(), *twin.parameters()):
            parameter.data.mul_(0.9).add_(0.01)
    assert_replayed(executables, device)


@torch.no_grad()
def test_results_outlive_later_calls_and_inputs_may_move(device, executables):
    model, x = block(device)
    call = compiled(model.eval())
    for _ in range(OFTEN):
        call(x)
    assert_replayed(executables, device)
    inputs = [x, *(torch.randn_like(x) for _ in range(4)), x]
    results = [call(x) for x in inputs]
    for x, y in zip(inputs, results, strict=True):
        assert_near({"y": y}, {"y": model(x)}, 1e-5)


def test_dropout_draws_anew(device, executables):
    x = torch.ones(4096, device=device)
    call = compiled(lambda x: torch.nn.functional.dropout(x, 0.5))
    assert len({tuple(call(x).tolist()) for _ in range(OFTEN)}) == OFTEN
    assert_replayed(executables, device)


@pytest.mark.gpu
@torch.no_grad()
def test_threads_replay_on_their_own_streams_while_one_synchronizes(executables):
    model, x = block("cuda")
    call, errors = compiled(model.eval()), []
    call(x)

    @torch.no_grad()
    def serve():
        with torch.cuda.stream(torch.cuda.Stream()):
            own = torch.empty_like(x)
            for _ in range(4 * OFTEN):
                want = model(own.normal_())
                errors.append(((call(own) - want).norm() / want.norm()).item())

    threads = [threading.Thread(target=serve) for _ in range(4)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        torch.cuda.synchronize()
    assert len(errors) == 16 * OFTEN and max(errors) < 1e-5
    assert executables[0].recordings >= 4


@pytest.mark.gpu
@torch.no_grad()
def test_a_caller_may_capture_what_was_replayed(executables):
    model, x = block("cuda")
    call, graph = compiled(model.eval()), torch.cuda.CUDAGraph()
    for _ in range(OFTEN):
        call(x)
    assert_replayed(executables, "cuda")
    with torch.cuda.graph(graph):
        y = call(x)
    x.normal_()
    graph.replay()
    assert_near({"y": y}, {"y": model(x)}, 1e-5)
    assert_near({"y": call(x)}, {"y": model(x)}, 1e-5)
