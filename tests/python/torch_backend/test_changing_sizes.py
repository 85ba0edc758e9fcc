"""One translation serves the sizes that PyTorch traced as symbols."""

import copy

import pytest
import torch
import transformers as tf
from eager_comparison import Function, assert_near, block, compiled, step

import sednn
from sednn.torch.layouts import strides_in_use

F = torch.nn.functional


@pytest.fixture
def compilations(monkeypatch):
    graphs, compile_graph = [], sednn.compile

    def counted(graph, *arguments, **options):
        graphs.append(graph)
        return compile_graph(graph, *arguments, **options)

    monkeypatch.setattr(sednn, "compile", counted)
    return graphs


def paste(x):
    y = x.clone()
    y[:, 1:-1] = x[:, :-2] * 2
    return y


def count(x):
    return torch.arange(x.shape[1], device=x.device)


GENERAL = {
    "views": lambda x: x.flatten(0, 1).t().softmax(0).reshape(-1, x.shape[0]),
    "slices": lambda x: x[1:, :-1] * x[:-1, 1:] + x[:, ::2].sum() + x[-1, -2],
    "paste": paste,
    "joins": lambda x: torch.cat([x, x.flip(1), F.pad(x, (0, 0, 2, 1))], 1).cumsum(1),
    "chunks": lambda x: torch.stack(torch.cat([x, -x], 1).split(x.shape[1], 1)),
    "statistics": lambda x: (x - x.mean((0, 1))) / x.var(2, keepdim=True),
    "positions": lambda x: x[:, count(x) // 2] * (count(x) + x.shape[0])[:, None],
    "sizes_as_numbers": lambda x: x / x.shape[1] + x.new_full([1], x.numel()),
    "triangle": lambda x: (x @ x.mT).tril(-1).roll(1, 1),
    "attention": lambda x: F.scaled_dot_product_attention(
        *[x[:, None]] * 3, is_causal=True
    ),
    "loss": lambda x: F.cross_entropy(x.mT, count(x).expand(len(x), -1) % 8),
    "pooling": lambda x: F.max_pool2d(x[None], 2, ceil_mode=True),
    "sorting": lambda x: x.sort(1)[0] + x.topk(2, 1)[0].sum(),
}
SIZES = [(3, 20), (4, 22), (5, 34), (7, 18), (3, 20)]


def run_at(function, device, sizes):
    model = Function(function)
    call = compiled(model, dynamic=True)
    for dims in sizes:
        x = torch.randn(*dims, 8, device=device, requires_grad=True)
        got, want = step(call, model, x), step(model, model, x)
        assert_near(got, want, 1e-4)
        assert strides_in_use(got["output 0"]) == strides_in_use(want["output 0"])


@pytest.mark.parametrize("name", GENERAL)
def test_each_pass_is_compiled_once(device, compilations, name):
    run_at(GENERAL[name], device, SIZES)
    assert len(compilations) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, :21] * 2,
        lambda x: x * x.shape[1] ** -0.5,
        lambda x: x[:, : torch.sym_min(x.shape[1], 5 * x.shape[0])].exp(),
        lambda x: x.std(1),
        lambda x: F.adaptive_avg_pool1d(x.mT, 4),
        lambda x: F.interpolate(x.mT, 30),
        lambda x: (x @ x.mT).softmax(-1) @ x,
        lambda x: x[:, 19:].sum(1, keepdim=True) + x[:, 19:].mT.contiguous().mT,
    ],
)
def test_a_rule_that_depends_on_a_size_is_right_at_each(device, function):
    run_at(function, device, [*SIZES, (8, 8), (20, 3), (2, 21), (2, 2)])


def test_a_network_trains_on_other_batches_and_images(device, compilations):
    model, _ = block(device)
    twin, call = copy.deepcopy(model), compiled(model, dynamic=True)
    # All are even, since PyTorch 2.11 traces a pool again for an odd size.
    for batch, height, width in [(3, 12, 14), (5, 16, 10), (7, 22, 18)]:
        x = torch.randn(batch, 4, height, width, device=device)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            assert_near(step(call, model, x), step(twin, twin, x), 1e-3)
    assert len(compilations) == 2


@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_bert_takes_a_hundred_lengths(device, compilations, freeze):
    config = tf.BertConfig(
        vocab_size=50,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
    )
    model = tf.BertModel(config).eval().to(device)
    call = compiled(model, dynamic=True, freeze=freeze)
    for length in [*range(20, 120), 20]:
        ids = torch.randint(50, (3, length), device=device)
        mask = torch.ones_like(ids)
        mask[0, length // 2 :] = 0
        torch.testing.assert_close(call(ids, mask)[0], model(ids, mask)[0])
        if length == 70:
            model.embeddings.position_embeddings.weight.mul_(2)
            model.encoder.layer[0].output.dense.weight.mul_(2)
    assert len(compilations) == 1


@torch.no_grad()
def test_spelled_attention_is_fused_at_each_length(device, compilations):
    def attend(q, bias):
        return (q @ q.mT / 4 + bias).softmax(-1) @ q

    call = compiled(attend, dynamic=True)
    for length in (20, 33, 47):
        q = torch.randn(3, 2, length, 16, device=device)
        bias = torch.randn(2, length, length, device=device)
        torch.testing.assert_close(call(q, bias), attend(q, bias))
    (graph,) = compilations
    sizes = {name: 50 if n == 20 else n for name, n in graph.sizes.items()}
    at = graph.at(**{name: sizes[name] for name in graph.named_sizes})
    assert "attention" in sednn.explain(at, device)


def test_a_slice_of_a_cache_is_written_at_any_position(device, compilations):
    def write(cache, x, at):
        cache[:, at : at + 1] = x
        return cache[:, : at + 1].sum(1)

    call = compiled(write, dynamic=True)
    got, want = torch.zeros(2, 3, 40, 4, device=device)
    for at in range(2, 30):
        x = torch.randn(3, 1, 4, device=device)
        torch.testing.assert_close(call(got, x, at), write(want, x, at))
    assert torch.equal(got, want)
    assert len(compilations) == 1


def test_views_with_gaps_and_other_layouts_are_read_where_they_lie(device):
    call = compiled(lambda x: x.exp().sum(0), dynamic=True)
    for rows, columns in [(4, 6), (5, 9), (7, 3)]:
        x = torch.randn(rows, 2 * columns + 4, device=device)
        for view in (x[:, :columns], x, x.t(), x[:1].expand(rows, -1)):
            torch.testing.assert_close(call(view), view.exp().sum(0))


def test_an_error_names_the_sizes_of_its_call(compilations):
    call = compiled(lambda x, at: x[at], dynamic=True)
    call(torch.ones(9, 2), torch.tensor([7, 0, 1]))
    with pytest.raises(IndexError, match=r"index 7 is out of bounds .* with size 5"):
        call(torch.ones(5, 2), torch.tensor([1, 7, 2, 3]))
    assert len(compilations) == 1
