"""The examples, with their published weights, against PyTorch."""

import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.torch import load_file

from examples import generate

ANCHORS = {"conv", "matmul", "attention"}


def relative_error(got, want):
    return float((got.double() - want).norm() / want.norm())


def resnet(name, weights):
    model = timm.create_model(name).eval()
    model.load_state_dict(load_file(weights))
    image = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        return {"image": image}, model(image)


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_resnet_on_the_host(sednn, examples, name):
    weights = hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors")
    inputs, want = resnet(name, weights)
    got = sednn.run(
        examples / f"{name}.graph", inputs, "--inputs", weights, "--device=cpu"
    )
    assert relative_error(got["logits"], want) < 1e-4


def test_gpt2_on_the_host(sednn, examples):
    from transformers import GPT2LMHeadModel  # Slow to import.

    name = "openai-community/gpt2"
    weights = hf_hub_download(name, "model.safetensors")
    tokens = torch.randint(50257, (1, 16), generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        want = GPT2LMHeadModel.from_pretrained(name).eval()(tokens).logits
    got = sednn.run(
        examples / "gpt2.graph", {"tokens": tokens}, "--inputs", weights, "--device=cpu"
    )
    assert relative_error(got["logits"], want) < 1e-4


@pytest.mark.parametrize("name", generate.MODELS)
def test_committed_examples_are_current(examples, name):
    write, batch, dtype = generate.MODELS[name]
    assert (examples / f"{name}.graph").read_text() == write(batch, dtype)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "flags", "bound"),
    [
        ("f32", ["--no-tf32"], 1e-4),
        ("f32", [], 1e-2),
        ("f16", [], 1e-2),
        ("bf16", [], 1e-2),
    ],
)
def test_resnet18_on_the_gpu(sednn, record_property, dtype, flags, bound):
    try:
        weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except LocalEntryNotFoundError:
        pytest.skip("the weights are not cached, and cannot be downloaded")
    inputs, want = resnet("resnet18", weights)
    graph = sednn.graph(generate.MODELS["resnet18"][0](1, dtype))
    got = sednn.run(graph, inputs, "--inputs", weights, "--device=cuda:0", *flags)
    record_property("relative_error", relative_error(got["logits"], want))
    assert relative_error(got["logits"], want) < bound


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["attention", "gpt2", "resnet50"])
def test_examples_pass_their_check_on_the_gpu(sednn, examples, name):
    report = sednn.json("run", examples / f"{name}.graph", "--device=cuda:0", "--check")
    assert report["check"]["passed"]


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "batch"), [("resnet50", 8), ("llama_block", 2)])
def test_models_run_on_fast_kernels_and_are_tuned_once(sednn, name, batch):
    graph = sednn.graph(generate.MODELS[name][0](batch, "bf16"))
    first = sednn.json("run", graph, "--device=cuda:0", "--check")
    assert first["check"]["passed"]
    assert first["candidates_timed"] > 0
    heavy = [p for p in first["pieces"] if ANCHORS & set(p["ops"])]
    anchors = [op for p in heavy for op in p["ops"] if op in ANCHORS]
    assert len(anchors) == (54 if name == "resnet50" else 8)
    assert {p["engine"] for p in heavy} <= {"cudnn", "cublas", "hopper", "direct"}
    assert all(piece["checked"] for piece in heavy)

    second = sednn.json("run", graph, "--device=cuda:0")
    assert second["candidates_timed"] == 0
    assert [p["plan"] for p in second["pieces"]] == [p["plan"] for p in first["pieces"]]
