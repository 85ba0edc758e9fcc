"""`sednn.torch.export`: the graph runs with a checkpoint alone, and gives eager's values."""

import collections

import pytest
import torch
import transformers as tf
from eager_comparison import Function, block
from safetensors.torch import load_file, save_model
from torch import nn

from sednn import Error, InvalidArgumentError, UnsupportedError, compile, explain
from sednn.torch import export

F = nn.functional

SMALL = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
MODELS = {
    # Tied weights, and rotary frequencies that no checkpoint holds.
    "llama": lambda: tf.LlamaForCausalLM(
        tf.LlamaConfig(
            **SMALL, num_key_value_heads=2, tie_word_embeddings=True, use_cache=False
        )
    ),
    # A tied weight and bias, and position and type ids that no checkpoint holds.
    "bert": lambda: tf.BertForMaskedLM(tf.BertConfig(**SMALL)),
    "gpt2": lambda: tf.GPT2LMHeadModel(
        tf.GPT2Config(**SMALL, use_cache=False, attn_implementation="eager")
    ),
}


def names(ports):
    return [port.name for port in ports if port.role != "weight"]


def run_saved(sednn, graph, checkpoint, inputs, device):
    path = sednn.folder / "model.sednn"
    compile(graph, device, allow_tf32=False).save(path)
    results = sednn.folder / "results.safetensors"
    given = ("--inputs", checkpoint, "--inputs", sednn.tensors(inputs))
    sednn("run", path, *given, "--outputs", results, "--device", device)
    return load_file(results)


def run(model, *inputs):
    return compile(export(model, *inputs), "cpu").bind(model.state_dict())(*inputs)


@pytest.mark.parametrize("name", MODELS)
def test_a_transformer_runs_from_its_checkpoint(name, sednn, device):
    model = MODELS[name]().eval()
    model.save_pretrained(sednn.folder / "published")
    ids = torch.randint(64, (2, 6))
    graph = export(model, ids, attention_mask=torch.ones_like(ids))
    assert names(graph.inputs) == ["input_ids", "attention_mask"]

    mask = torch.tensor([[1] * 6, [1] * 4 + [0] * 2])
    inputs = {"input_ids": torch.randint(64, (2, 6)), "attention_mask": mask}
    checkpoint = sednn.folder / "published/model.safetensors"
    got = run_saved(sednn, graph, checkpoint, inputs, device)
    torch.testing.assert_close(got, {"logits": model(**inputs).logits})


def test_a_convolutional_model_runs_from_its_checkpoint(sednn, device):
    model, x = block("cpu")
    model(x)  # It moves the running statistics.
    save_model(model.eval(), checkpoint := sednn.folder / "model.safetensors")
    got = run_saved(sednn, export(model, x), checkpoint, {"input": -x}, device)
    torch.testing.assert_close(got, {"output": model(-x)})


@pytest.mark.usefixtures("h200")
def test_a_graph_from_the_cpu_has_whole_ops_for_a_gpu():
    graph = export(MODELS["llama"]().eval().bfloat16(), torch.randint(64, (2, 16)))
    ops = collections.Counter(node.op for node in graph.nodes)
    assert (ops["attention"], ops["rms_norm"]) == (2, 5)
    assert "attention" in explain(graph, "h200")


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.randn(3))

    def forward(self, pair, unused, *, shift, power):
        y = pair[0] * self.scale + pair[1] ** power + shift
        return {"y": y, "parts": (y, None, y.T, pair[0]), "scale": self.scale}


def test_ports_are_named_by_their_paths():
    model, x = Nested(), torch.randn(2, 3)
    graph = export(model, (x, x), x, shift=x, power=2)
    assert names(graph.inputs) == ["pair.0", "pair.1", "unused", "shift"]
    assert names(graph.outputs) == ["y", "parts.0", "parts.2", "parts.3", "scale"]
    a, b, c, d = torch.randn(4, 2, 3).unbind()
    got = compile(graph, "cpu").bind(model.state_dict())(a, b, c, d)
    y = model((a, b), c, shift=d, power=2)["y"]
    torch.testing.assert_close(got, (y, y, y.T, a, model.scale))


@pytest.mark.parametrize("bad", [-1, 3])
def test_an_index_out_of_range_reaches_no_other_row(bad):
    x, at = torch.arange(1.0, 10).view(3, 3), torch.tensor([[0, 1], [bad, 2], [1, 2]])

    def exported(function):
        graph = export(Function(function), x, at.clamp(0, 2))
        return compile(graph, "cpu")(x, at).tolist()

    assert exported(lambda x, at: x.gather(1, at)) == [[1, 2], [0, 6], [8, 9]]
    written = exported(lambda x, at: x.scatter(1, at, 0.0))
    assert written == [[0, 0, 3], [4, 5, 0], [7, 0, 0]]


def test_a_write_to_an_input_is_an_output_that_overwrites_it():
    def append(cache, position, x):
        return cache.index_copy_(0, position, x).sum(0)

    cache, position, x = torch.zeros(4, 3), torch.tensor([2]), torch.randn(1, 3)
    graph = export(Function(append), cache, position, x)
    assert not cache.any()
    want = cache.clone()
    total, _ = compile(graph, "cpu")(cache, position, x)
    torch.testing.assert_close((total, cache), (append(want, position, x), want))


class Holder(nn.Module):
    def __init__(self, table):
        super().__init__()
        self.register_buffer("table", table, persistent=False)

    def forward(self, keep):
        return torch.where(keep, self.table, torch.zeros_like(self.table))


@pytest.mark.parametrize(
    "table",
    [
        torch.tensor([0.0, -0.0, float("nan"), float("inf"), 1e-40, 0.1]),
        torch.tensor([0.0, -0.0]),
        torch.tensor([[1 / 3, 0.1], [2.0, 3.0]], dtype=torch.float64).T,
        torch.linspace(-1, 1, 16384).bfloat16(),
        torch.tensor([2**62 + 1, -(2**62) - 1]),
        torch.tensor([True, False, True]),
        torch.tensor(2.5),
        torch.arange(-7, 99993, dtype=torch.int32).view(10, -1).expand(2, 10, -1),
        torch.ones(1, 1, 300, 200).tril(),
        torch.ones(300, 200, dtype=torch.bool).tril(),
    ],
    ids=lambda x: f"{x.dtype}{list(x.shape)}",
)
def test_a_buffer_that_is_not_saved_keeps_its_values(table):
    got = run(Holder(table), torch.tensor(True))
    torch.testing.assert_close(got, table, atol=0, rtol=0, equal_nan=True)
    assert torch.equal(got.signbit(), table.signbit())


def test_a_tensor_that_the_code_makes_is_a_constant():
    model, x = Function(lambda x: x * torch.tensor([0.5, 3.0])), torch.randn(4, 2)
    torch.testing.assert_close(run(model, x), model(x))


def test_it_may_be_called_more_often_than_dynamo_compiles_a_function():
    for size in range(1, torch._dynamo.config.recompile_limit + 3):
        model, x = nn.Linear(size, 2), torch.randn(size)
        torch.testing.assert_close(run(model, x), model(x))


def on_data(x):
    return x + 1 if x.sum() > 0 else x - 1


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        (Function(torch.lgamma), torch.ones(2), r"aten\.lgamma.*no translation"),
        (Function(on_data), torch.ones(2), "does not trace as one graph"),
        (Function(lambda x: (x + 1, 2)), torch.ones(2), r"output\.1 is .* int"),
        (Function(lambda x: x + 1), object(), r"inputs\.0 is .* object"),
        (
            Holder(torch.rand(20000)),
            torch.tensor(True),
            "table is not in the state_dict",
        ),
    ],
)
def test_what_cannot_be_exported_says_why(model, x, message):
    with pytest.raises(UnsupportedError, match=message):
        export(model, x)


def test_a_model_that_trains_is_refused_and_left_as_it_was():
    model, x = block("cpu")
    with pytest.raises(UnsupportedError, match=r"writes to 1\..*model\.eval"):
        export(model, x)
    assert model[1].num_batches_tracked == 0


def test_a_cache_among_the_results_is_refused_with_the_way_out():
    with pytest.raises(UnsupportedError, match="pass use_cache=False"):
        export(MODELS["llama"]().eval(), torch.randint(64, (1, 4)), use_cache=True)


BATCH, LENGTH = torch.export.Dim("batch"), torch.export.Dim("length", max=64)


@pytest.mark.parametrize(
    ("kind", "attention"),
    [("BertModel", "sdpa"), ("LlamaModel", "sdpa"), ("LlamaModel", "eager")],
)
@torch.no_grad()
def test_one_export_takes_other_batches_and_lengths(kind, attention):
    config = getattr(tf, kind).config_class(
        vocab_size=50,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=64,
        use_cache=False,
        attn_implementation=attention,
    )
    model = getattr(tf, kind)(config).eval()

    def inputs(batch, length):
        mask = torch.ones(batch, length, dtype=torch.int64)
        mask[0, length // 2 :] = 0
        return {"input_ids": torch.randint(50, mask.shape), "attention_mask": mask}

    shapes = {name: {0: BATCH, 1: LENGTH} for name in inputs(3, 20)}
    graph = export(model, **inputs(3, 20), dynamic_shapes=shapes)
    assert graph.named_sizes["length"] == (2, 64)
    call = compile(str(graph), "cpu").bind(model.state_dict())
    for dims in [(2, 2), (16, 16), (32, 3), (5, 64), (2, 32)]:
        given = inputs(*dims)
        got = call(**given)
        got = got[0] if isinstance(got, tuple) else got
        torch.testing.assert_close(got, model(**given)[0])


def test_a_branch_on_a_size_bounds_its_range():
    model = Function(lambda x: x * 2 if len(x) < 10 else x * 3)

    def exported(**ends):
        shapes = {"inputs.0": {0: torch.export.Dim("rows", **ends)}}
        return export(model, torch.ones(4), dynamic_shapes=shapes)

    with pytest.raises(UnsupportedError, match="all of rows's range"):
        exported(max=10)
    call = compile(exported(), "cpu")
    assert call(torch.ones(9)).tolist() == [2] * 9
    with pytest.raises(InvalidArgumentError, match="the graph requires"):
        call(torch.ones(10))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x": {0: BATCH}}, "names x, but the inputs are input"),
        ({"input": {2: BATCH}}, "needs an axis of input"),
        ({"input": {0: torch.export.Dim.AUTO}}, "a named torch.export.Dim"),
        ({"input": {0: BATCH}}, r"must lie in \[2, "),
        ({"input": {1: BATCH}}, "fixes a size of dynamic_shapes"),
    ],
)
def test_bad_dynamic_shapes_are_refused(shapes, message):
    with pytest.raises(Error, match=message):
        export(nn.Linear(4, 2), torch.ones(1, 4), dynamic_shapes=shapes)
