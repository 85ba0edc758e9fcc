import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

import sednn


def run(b, *inputs, **outputs):
    for name, value in outputs.items():
        b.output(name, value)
    return sednn.compile(b.build(), "cpu")(*inputs)


def test_every_op_of_the_manual_is_a_documented_method(examples):
    manual = (examples.parent / "docs/ops.md").read_text()
    rows = re.findall(r"^\| `(.* = (\w+)\(.*\))` \|", manual, re.MULTILINE)
    assert len(rows) > 100
    for signature, name in rows:
        assert getattr(sednn.Builder, name).__doc__.startswith(signature)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y: (x + y) * (x - y) / y,
        lambda x, y: (2 + x) * (3 - y) + np.float32(0.5) * x + 2 / y,
        lambda x, y: -(abs(x - 1.5) ** y) + 2**x,
        lambda x, y: x % y + 3 % y,
        lambda x, y: x @ y,
        lambda x, y: (x < y) & ~(x >= 1.5) | (y <= 1.1) | (1.9 < x),  # noqa: SIM300
    ],
)
def test_operators_mean_what_they_do_in_numpy(formula):
    x, y = np.random.default_rng(0).uniform(1, 2, (2, 4, 4))
    b = sednn.Builder()
    got = run(b, x, y, z=formula(b.input_like("x", x), b.input_like("y", y)))
    np.testing.assert_allclose(got, formula(x, y), rtol=1e-12)


def test_the_builder_and_the_text_give_one_graph():
    b = sednn.Builder()
    x = b.input("x", torch.bfloat16, [2, 8, 6, 6], strides=[288, 1, 48, 8])
    w = b.weight("w", "BF16", (4, 8, 3, 3), uid=7)
    y = b.conv(x, w, stride=2, padding=np.array([1, 0]), type=np.float32)
    gain = b.input("gain", np.dtype("float32"), [2])
    y, inv_std = b.rms_norm(y, gain, epsilon=b.scalar("eps")).results
    b.output("y", b.concatenate(y, y, axis=1))
    b.output("inv_std", inv_std)
    text = """
        input x: bf16[2,8,6,6] strides[288,1,48,8]
        weight w: bf16[4,8,3,3] uid 7
        c = conv(x, w, stride=2, padding=[1,0], type=f32)
        input gain: f32[2]
        scalar eps: f32
        n, inv_std = rms_norm(c, gain, epsilon=eps)
        output y = concatenate(n, n, axis=1)
        output inv_std"""
    graph = b.build()
    assert (y.dtype, y.dims) == ("f32", (2, 4, 3, 2))
    assert [(p.role, p.uid) for p in graph.inputs[1::2]] == [
        ("weight", 7),
        ("scalar", 3),
    ]
    forms = [text, str(graph), graph.to_json(), graph.to_bytes()]
    copies = [*map(sednn.parse, forms), pickle.loads(pickle.dumps(graph))]
    assert {copy.fingerprint() for copy in copies} == {graph.fingerprint()}


def test_a_python_function_modifies_scores():
    q, k, v = torch.randn(3, 1, 2, 5, 8, dtype=torch.float64)
    b = sednn.Builder()
    o = b.attention(
        *(b.input_like(name, x) for name, x in zip("qkv", (q, k, v), strict=True)),
        score_mod=lambda score, key, cap=2: cap * score.builder.tanh(score / cap) - key,
    )
    scores = 2 * torch.tanh(q @ k.mT / 8**0.5 / 2) - torch.arange(5)
    torch.testing.assert_close(run(b, q, k, v, o=o), scores.softmax(-1) @ v)


def test_functions_look_up_tables_and_a_backward_gives_their_gradients():
    q, k, v, do = torch.randn(4, 1, 2, 5, 8)
    table, ids = torch.randn(2, 3, requires_grad=True), torch.tensor([0, 0, 1, 1, 0])
    b, arrays = sednn.Builder(), (do, q, k, v, table.detach(), ids)
    dy, *qkv, aux0, aux1 = map(b.input_like, "dqkvti", arrays)
    options = {
        "score_mod": lambda score, head, key, aux0: score * aux0[head, key // 2],
        "mask_mod": lambda query, key, aux1: (aux1[query] == aux1[key]) & (key != 1),
        "aux0": aux0,
        "aux1": aux1,
    }
    o, lse, *_ = b.attention(*qkv, **options).results
    gradients = b.attention_backward(dy, *qkv, o, lse, **options, aux_gradients=1)
    keys = torch.arange(5)
    scores = q @ k.mT / 8**0.5 * table[:, None, keys // 2]
    visible = (ids[:, None] == ids) & (keys != 1)
    want = scores.masked_fill(~visible, -torch.inf).softmax(-1) @ v
    torch.testing.assert_close(
        tuple(run(b, *arrays, o=o, dtable=gradients.results[3])),
        (want, *torch.autograd.grad(want, table, do)),
    )


MISTAKES = {
    r"matmul: .*\[2,3\]": lambda b, x: x @ x,
    "did you mean .softmax": lambda b, x: b.apply("sofmax", x),
    "unknown attribute .axes": lambda b, x: b.apply("softmax", x, axes=1),
    "axis must be an integer": lambda b, x: b.softmax(x, axis=0.5),
    "order cannot be": lambda b, x: b.transpose(x, order=[0.5, 1]),
    "integer, got 1180591620717411303424": lambda b, x: b.softmax(x, axis=2**70),
    "another builder": lambda b, x: x + sednn.Builder().input("x", "f32", []),
    "declared twice": lambda b, x: b.input("x", "f32", [1]),
    "complex64": lambda b, x: b.input("z", np.complex64, [1]),
    'input "z"': lambda b, x: b.input("z", "f32", [-1], uid=1),
    "strides of .x": lambda b, x: b.output("y", x + 1, strides=[1, 2], aliases="x"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_raises_at_once_and_leaves_the_builder_whole(message):
    b = sednn.Builder()
    x = b.input("x", "f32", [2, 3])
    with pytest.raises(sednn.InvalidArgumentError, match=f"(?i){message}"):
        MISTAKES[message](b, x)
    b.output("y", x + b.input("z", "f32", [], uid=1), aliases="x")
    ones = np.ones((2, 3), np.float32)
    assert (run(b, ones, np.array(2, np.float32)) == 3).all()


def test_a_value_is_no_truth_and_no_tuple():
    x = sednn.Builder().input("x", "f32", [2])
    with pytest.raises(TypeError, match="select"):
        bool(x > 0)
    with pytest.raises(TypeError, match="results"):
        _y, _inv_std = x.builder.rms_norm(x, x)
    with pytest.raises(TypeError, match="ndarray"):
        x + np.ones(2)


def test_a_finished_builder_refuses_every_call():
    b = sednn.Builder()
    x = b.input("x", "f32", [2])
    b.output("y", x)
    b.build()
    for call in (b.build, lambda: x + 1, lambda: b.input("z", "f32", []), b.build):
        with pytest.raises(sednn.Error, match="already built"):
            call()


def test_a_graph_draws_itself_and_names_stay_text(examples):
    name = "<script>&'"
    b = sednn.Builder()
    b.output("y", b.relu(b.input(name, "f32", [2])))
    svg = ElementTree.fromstring(b.build()._repr_svg_())
    texts = [e.text for e in svg.iter() if e.tag.endswith("text")]
    assert texts[::2] == [name, "relu", "y"]
    assert sum(e.tag.endswith("path") for e in svg.iter()) == 2
    assert sednn.load(examples / "resnet50_train.graph")._repr_svg_() is None


@pytest.mark.parametrize("n", [2**53 + 1, -(2**53) - 1, 2**63 - 1, -(2**63)])
def test_integers_keep_all_their_bits(n):
    b = sednn.Builder()
    x, s = b.input("x", "i64", [2]), b.scalar("s", "i64")
    same = b.constant(value=n, type="i64", dims=[1])
    parts = [x * n, x * np.int64(n), x * s, b.pad(same, after=1, value=n)]
    y = b.concatenate(*parts, b.reduce_sum(x * n, axes=[0], keep_dims=True), axis=0)
    assert run(b, np.array([1, 0]), n, y=y).tolist() == [n, 0] * 3 + [n] * 3


@pytest.mark.parametrize("n", [2**63, -(2**63) - 1, 2.0**53])
def test_a_number_that_i64_may_not_hold_is_refused(n):
    b = sednn.Builder()
    with pytest.raises(sednn.InvalidArgumentError, match="may have been rounded"):
        b.input("x", "i64", [2]) + n
    with pytest.raises(sednn.InvalidArgumentError, match="may have been rounded"):
        b.constant(value=n, type="i64")
    assert (b.input("y", "f32", [2]) + n).dtype == "f32"
