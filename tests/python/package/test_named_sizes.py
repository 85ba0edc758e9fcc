"""Named sizes in the builder, in calls, and on the command line."""

import math
import operator
import pickle

import pytest
import torch

import sednn as package
from sednn import Builder, InvalidArgumentError

SCORES = """
    size batch in [0,8]
    size length in [0,64] example 16
    input x: f32[batch,length,4]
    input bias: f32[length]
    weight w: f32[4]
    output y = softmax(add(reduce_sum(mul(x, exp(w)), axes=[2]), bias))"""
W = torch.tensor([0.1, 0.2, -0.3, 0.4])


def scores(x, bias):
    return ((x * W.exp().to(x.device)).sum(2) + bias).softmax(-1)


def test_a_call_reads_its_sizes_from_the_inputs(device):
    call = package.compile(SCORES, device).bind({"w": W.to(device)})
    for batch, length in [(8, 16), (1, 1), (3, 64), (0, 5), (2, 0), (3, 64)]:
        x = torch.randn(batch, length, 4, device=device)
        bias = torch.randn(length, device=device)
        torch.testing.assert_close(call(x, bias=bias), scores(x, bias))
        replay = call.record(x, bias)
        x.mul_(2)
        torch.testing.assert_close(replay(), scores(x, bias))


def test_inputs_that_disagree_or_leave_the_range_are_refused():
    call = package.compile(SCORES, "cpu").bind({"w": W})
    for x, bias, message in [
        ((2, 5, 4), (6,), 'input "bias": axis 0 has size 6, but "length" is 5'),
        ((9, 5, 4), (5,), r'"batch" is 9, outside its range \[0, 8\]'),
        ((5, 4), (5,), 'input "x": needs 3 axes, got 2'),
        ((2, 5, 3), (5,), r"needs f32\[2,5,4\], got f32\[2,5,3\]"),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            call(torch.ones(x), torch.ones(bias))


def test_graphs_and_executables_keep_their_sizes_when_saved(tmp_path):
    graph = pickle.loads(pickle.dumps(package.parse(SCORES)))
    assert graph.named_sizes == {"batch": (0, 8), "length": (0, 64)}
    assert graph.sizes == {"batch": 8, "length": 16}
    assert graph.at(batch=2, length=3).outputs[0].dims == (2, 3)
    package.compile(graph, "cpu").save(tmp_path / "scores.sednn")
    call = package.load(tmp_path / "scores.sednn", "cpu").bind({"w": W})
    x, bias = torch.randn(2, 7, 4), torch.randn(7)
    torch.testing.assert_close(call(x, bias), scores(x, bias))


@pytest.mark.parametrize("name", ["sized.graph", "sized.pb", "sized.sednn"])
def test_the_files_of_the_second_format_open(sednn, examples, name):
    x, bias = torch.randn(2, 7, 4), torch.randn(7)
    file = examples.parent / "tests/saved/2" / name
    sizes = ["--size", "batch=2", "--size=length=7", "--device=cpu"]
    got = sednn.run(file, {"x": x, "bias": bias, "w": W}, *sizes)
    torch.testing.assert_close(got["y"], scores(x, bias))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["length"], "--size needs NAME=N"),
        (["length=65"], "outside its range [0, 64]"),
        (["lenght=5"], 'no named size "lenght"'),
        (["length=5", "length=6"], 'gives "length" twice'),
    ],
)
def test_a_bad_size_is_bad_input(sednn, flags, message):
    flags = [f"--size={flag}" for flag in flags]
    assert message in sednn("run", sednn.graph(SCORES), *flags, status=2).stderr


USES = [
    lambda n: n + 3,
    lambda n: 10 - n,
    lambda n: -n * n,
    lambda n: n // 4 + n % 3,
    lambda n: 100 // (abs(n) + 1),
    lambda n: 1 if n > 2 else n,
    lambda n: n if n else 7,
    lambda n: max(n, 4) + min(n, 2 * n),
    lambda n: int(n >= 4.5) + int(n == 5.0) + int(n < math.inf),
    lambda n: int(n == 4.5) + int(n <= 2**70),
    lambda n: len([0] * n),
    lambda n: round(n / 2 + n**2),
    lambda n: (n + 2**63) - 2**63,
]


@pytest.mark.parametrize("use", USES)
def test_a_size_acts_as_an_integer_or_narrows_the_graph(use):
    b = Builder()
    b.name_size("result", use(b.size("n", -9, 9, example=5)))
    b.output("y", b.constant(value=0))
    graph, taken = b.build(), []
    for n in range(-9, 10):
        try:
            result = graph.at(n=n).sizes["result"]
        except InvalidArgumentError as error:
            assert "the graph requires" in str(error)
        else:
            assert result == use(n)
            taken.append(n)
    assert 5 in taken
    assert (len(taken) == 19) == (USES.index(use) < 5)


@pytest.mark.parametrize("compare", ["eq", "ne", "lt", "le", "gt", "ge"])
@pytest.mark.parametrize("other", [4, 5, 6])
def test_a_comparison_keeps_exactly_the_sizes_that_agree(compare, other):
    compare = getattr(operator, compare)
    b = Builder()
    result = compare(b.size("n", 0, 9, example=5), other)
    b.output("y", b.constant(value=0))
    graph = b.build()
    assert result == compare(5, other)
    for n in range(10):
        if compare(n, other) == result:
            graph.at(n=n)
        else:
            with pytest.raises(InvalidArgumentError):
                graph.at(n=n)


def test_a_size_of_another_builder_is_refused():
    n = Builder().size("n", 1, 4)
    with pytest.raises(InvalidArgumentError, match="belongs to another builder"):
        Builder().input("x", "f32", [n])
