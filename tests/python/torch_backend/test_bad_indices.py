"""An index out of range, or an integer division by zero, raises as it does in eager."""

import subprocess
import sys

import pytest
import torch
from eager_comparison import compiled

import sednn.torch

F = torch.nn.functional

# Each takes x of [3, 3] and three indices.
READERS = {
    "embedding": lambda x, at: F.embedding(at, x),
    "index_select": lambda x, at: x.index_select(0, at),
    "index_select of columns": lambda x, at: x.index_select(1, at),
    "index": lambda x, at: x[at],
    "second index": lambda x, at: x[at.clamp(0, 2), at],
    "gather": lambda x, at: x.gather(1, at[:, None]),
    "index_add": lambda x, at: x.index_add(1, at, x),
    "index_copy": lambda x, at: x.index_copy(0, at, x),
    "index_put": lambda x, at: x.index_put((at,), x),
    "scatter_add": lambda x, at: x.scatter_add(1, at[:, None], x),
    "scatter": lambda x, at: x.scatter(1, at[:, None], x),
    "scatter by comparing": lambda x, at: (-x).scatter(1, at[:, None], 7.0),
    "cross_entropy": lambda x, at: F.cross_entropy(x, at),
    "weighted nll_loss": lambda x, at: F.nll_loss(x, at, x[0], reduction="none"),
    "nll_loss of images": lambda x, at: F.nll_loss(x[None, :, None], at[None, None]),
}


def outcome(function, *arguments):
    try:
        return function(*arguments).round(decimals=4).tolist()
    except (IndexError, RuntimeError) as error:
        return type(error), str(error)


@pytest.mark.parametrize("name", READERS)
def test_the_error_is_eagers(name):
    x, call = torch.rand(3, 3), compiled(READERS[name])
    assert outcome(call, x, torch.tensor([0, 3, 1]))[0] in (IndexError, RuntimeError)
    for index in (2, 3, -1, -3, -4, -100, 2**32, -(2**63)):
        at = torch.tensor([0, index, 1])
        assert outcome(call, x, at) == outcome(READERS[name], x, at)


@pytest.mark.parametrize(
    "divide",
    [
        lambda a, b: a // b,
        lambda a, b: a % b,
        torch.fmod,
        lambda a, b: a.div(b, rounding_mode="trunc"),
        lambda a, b: a // (len(b) - 2),
    ],
)
def test_integer_division_by_zero(divide):
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(divide)(torch.tensor([1, 2]), torch.tensor([1, 0]))


def test_the_first_fault_is_named():
    def both(x, rows, columns):
        return x[rows][:, columns]

    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        compiled(both)(torch.ones(3, 3), torch.tensor([7]), torch.tensor([9]))


def test_inputs_are_left_as_eager_leaves_them():
    def update(before, cache, after, at):
        before.add_(1)
        cache.index_copy_(0, at, torch.ones(2, 4))
        after.add_(1)

    call = compiled(update)
    before, cache, after = torch.zeros(4), torch.zeros(3, 4), torch.zeros(4)
    with pytest.raises(IndexError):
        call(before, cache, after, torch.tensor([3, 0]))
    assert [x.sum() for x in (before, cache, after)] == [4, 0, 0]
    call(before, cache, after, torch.tensor([2, 0]))
    assert [x.sum() for x in (before, cache, after)] == [8, 8, 4]


def checks_in(graphs):
    return sum(port.name == "checks.found" for g in graphs for port in g.outputs)


def test_only_the_forward_checks_and_only_once():
    def model(x, at, labels):
        return F.cross_entropy(F.embedding(at, x)[at].index_select(1, at), labels)

    at = torch.tensor([0, 2, 1])
    found = sednn.torch.explain(model, torch.ones(3, 3, requires_grad=True), at, at + 0)
    assert (checks_in(found.forward), checks_in(found.backward)) == (1, 0)


def test_indices_that_cannot_be_out_of_range_are_not_checked():
    def model(x, hashes):
        rows = (torch.arange(4) // 2, x.argmax(0), hashes % 3, hashes.clamp(-3, 2))
        return [x[at] for at in rows]

    found = sednn.torch.explain(model, torch.ones(3, 3), torch.tensor([5]))
    assert not found.fallbacks and checks_in(found.forward) == 0


def test_a_position_past_the_table_raises_at_new_sizes():
    call = compiled(lambda x, table: x + table[torch.arange(len(x))], dynamic=True)
    assert call(torch.zeros(3), torch.ones(4)).tolist() == [1] * 3
    with pytest.raises(IndexError, match="out of bounds"):
        call(torch.zeros(5), torch.ones(4))


IN_A_CUDA_GRAPH = """
import torch, sednn.torch
x, labels = torch.zeros(2, 4, device="cuda"), torch.tensor([0, -100], device="cuda")
loss = torch.compile(lambda x, at: torch.nn.functional.cross_entropy(x, at), backend="sednn")
loss(x, labels)
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    y = loss(x, labels)
graph.replay()
print(round(y.item(), 3), flush=True)
labels[1] = 4
graph.replay()
torch.cuda.synchronize()
"""


@pytest.mark.gpu
def test_a_gpu_asserts_on_the_device():
    """In a process of its own, since that ends the context."""
    command = [sys.executable, "-c", IN_A_CUDA_GRAPH]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.stdout.startswith("1.386"), result.stderr
    assert result.returncode != 0 and "device-side assert" in result.stderr
