"""The examples that train, against PyTorch."""

import copy

import pytest
import timm
import torch
import torch.nn.functional as F

from examples.llama import Sizes, llama_gradients
from examples.training import LEARNING_RATE, resnet50_gradients, resnet50_train

STEPS = 10


def fresh(batch, size):
    torch.manual_seed(0)
    model = timm.create_model("resnet50")
    # Small, so that rounding errors do not grow from layer to layer; not zero, so
    # that every layer learns from the first step.
    for name, parameter in model.named_parameters():
        if name.endswith("bn3.weight"):
            torch.nn.init.constant_(parameter, 0.1)
    return model, torch.randn(batch, 3, size, size), torch.randint(1000, (batch,))


def state_of(model):
    return {
        name: t.cpu() for name, t in model.state_dict().items() if t.is_floating_point()
    }


def train(model, image, labels, device, dtype):
    wide = torch.promote_types(dtype, torch.float32)
    model = copy.deepcopy(model).to(device, wide)
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)
    for _ in range(STEPS):
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=dtype != wide):
            loss = F.cross_entropy(model(image.to(device, wide)), labels.to(device))
        loss.backward()
        optimizer.step()
    return {**state_of(model), "loss": loss.detach().cpu()}


def errors(got, want, start):
    """Of the change in each kind of tensor, over all layers."""
    kinds = {}
    for name, tensor in want.items():
        sums = kinds.setdefault(
            (name.split(".")[-1], tensor.dim()), torch.zeros(2).double()
        )
        sums[0] += (got[name] - tensor).square().sum()
        sums[1] += (tensor - start.get(name, 0)).square().sum()
    return {
        kind: float((error / change).sqrt()) for kind, (error, change) in kinds.items()
    }


def replay(sednn, graph, model, image, labels, *flags):
    inputs = {**state_of(model), "image": image, "labels": labels}
    return sednn.run(graph, inputs, f"--steps={STEPS}", *flags)


@pytest.mark.parametrize(
    ("device", "batch", "size"),
    [("cpu", 4, 64), pytest.param("cuda:0", 8, 224, marks=pytest.mark.gpu)],
)
def test_training_in_f64(sednn, record_property, device, batch, size):
    model, image, labels = fresh(batch, size)
    graph = sednn.graph(resnet50_train(batch, "f64", size))
    got = replay(sednn, graph, model, image, labels, f"--device={device}", "--tune=off")
    want = train(model, image, labels, device, torch.float64)
    assert got.keys() == want.keys()
    worst = max(errors(got, want, state_of(model)).values())
    record_property("relative_error", worst)
    assert worst < 1e-9


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("f32", torch.float32), ("bf16", torch.bfloat16)],
)
def test_training_in_narrow_types(sednn, record_property, name, dtype):
    """Flipped ReLUs magnify rounding, so the bound is PyTorch's own error in that type."""
    model, image, labels = fresh(8, 224)
    got = replay(
        sednn,
        sednn.graph(resnet50_train(8, name)),
        model,
        image,
        labels,
        "--device=cuda:0",
        "--no-tf32",
        "--tune=off",
    )
    want = train(model, image, labels, "cuda", torch.float64)
    ours = errors(got, want, state_of(model))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        narrow = train(model, image, labels, "cuda", dtype)
    theirs = errors(narrow, want, state_of(model))
    record_property("relative_errors", f"{ours}, PyTorch {theirs}")
    # One number's error is too erratic to be a bound.
    assert ours.pop(("loss", 0)) < max(theirs.values())
    for kind, error in ours.items():
        assert error < 3 * theirs[kind], kind


def gradients_of(model):
    return {f"{name}.grad": p.grad for name, p in model.named_parameters()}


def test_resnet_gradients(sednn):
    model, image, labels = fresh(2, 64)
    model, image = model.double(), image.double()
    graph = sednn.graph(resnet50_gradients(2, "f64", 64))
    inputs = {**state_of(model), "image": image, "labels": labels}
    got = sednn.run(graph, inputs, "--device=cpu", "--tune=off")

    loss = F.cross_entropy(model(image), labels)
    loss.backward()
    statistics = {name: t for name, t in state_of(model).items() if "running" in name}
    want = {"loss": loss, **gradients_of(model), **statistics}
    torch.testing.assert_close(got, want, rtol=1e-8, atol=1e-10)


def test_llama_gradients(sednn):
    from transformers.models.llama.modeling_llama import LlamaConfig, LlamaDecoderLayer

    torch.manual_seed(0)
    config = LlamaConfig(
        hidden_size=32,
        intermediate_size=24,
        num_attention_heads=4,
        num_key_value_heads=2,
        rms_norm_eps=1e-5,
        attn_implementation="sdpa",
    )
    layer = LlamaDecoderLayer(config, 0)
    for norm in (layer.input_layernorm, layer.post_attention_layernorm):
        torch.nn.init.normal_(norm.weight)
    x, dy = torch.randn(2, 5, 32), torch.randn(2, 5, 32)
    cos, sin = torch.randn(5, 8), torch.randn(5, 8)
    sizes = Sizes(length=5, heads=4, key_heads=2, head_size=8, hidden=24)
    graph = sednn.graph(llama_gradients(2, "f32", sizes))
    inputs = {**state_of(layer), "x": x, "cos": cos, "sin": sin, "y.grad": dy}
    got = sednn.run(graph, inputs, "--device=cpu")

    y = layer(x.requires_grad_(), position_embeddings=(cos[None], sin[None]))
    y.backward(dy)
    torch.testing.assert_close(got, {"y": y, "x.grad": x.grad, **gradients_of(layer)})
