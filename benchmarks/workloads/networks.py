"""ResNet-50 and a Llama block as sednn graphs, and as PyTorch runs them at its best."""

import copy
import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch.fx.experimental.optimization import fuse
from torch.nn.attention import SDPBackend

from benchmarks.harness import jax_resnet
from benchmarks.harness.peers import on_pytorch, pytorch_forms
from benchmarks.harness.workload import (
    Tensors,
    Workload,
    channels_last,
    normal,
    widened,
)
from benchmarks.workloads.attention import attend
from examples import llama
from examples.resnet import resnet


def from_torchvision(name: str) -> torch.nn.Module:
    import torchvision  # Importing it takes seconds, and most workloads need none.

    return torchvision.models.get_model(name)


def resnet50_model() -> torch.nn.Module:
    model = from_torchvision("resnet50").cuda().eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.uniform_(0.5, 1.0)
            module.bias.uniform_(-0.2, 0.2)
        elif isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            module.bfloat16().float()  # Everyone starts from the same bits.
    return model


def resnet50_weights(model: torch.nn.Module) -> Tensors:
    return {
        name: tensor.bfloat16() if tensor.dim() > 1 or name == "fc.bias" else tensor
        for name, tensor in model.state_dict().items()
    }


def for_inference(model: torch.nn.Module) -> torch.nn.Module:
    """PyTorch gets channels-last tensors, and its batch norms folded."""
    return fuse(copy.deepcopy(model)).to(
        torch.bfloat16, memory_format=torch.channels_last
    )


def images(batch: int) -> torch.Tensor:
    return channels_last(normal(batch, 3, 224, 224))


def vision(name: str, batch: int) -> tuple[torch.nn.Module, torch.Tensor]:
    model = from_torchvision(name).to(memory_format=torch.channels_last)
    for key, parameter in model.named_parameters():
        if key == "heads.head.weight":  # ViT's starts as zeros, which hide any error.
            torch.nn.init.normal_(parameter, std=0.02)
        elif key.endswith("bn3.weight"):  # Or rounding grows block by block.
            torch.nn.init.constant_(parameter, 0.1)
    return model, images(batch)


def resnet50(batch: int) -> Workload:
    model, image = resnet50_model(), images(batch)
    folded = for_inference(model)
    forms = pytorch_forms(folded, freezing=True)
    return Workload(
        graph=resnet(50, batch, "bf16", nhwc=True),
        inputs={"image": image, **resnet50_weights(model)},
        expected={"logits": model(image.float())},
        peers={who: functools.partial(form, image) for who, form in forms.items()},
        jax=lambda: jax_resnet.prepare(folded, image),
    )


def decoder_block(t: Tensors, backend: SDPBackend) -> torch.Tensor:
    def norm(name: str, x: torch.Tensor) -> torch.Tensor:
        return F.rms_norm(x, x.shape[-1:], t[f"{name}.weight"], 1e-5)

    def project(name: str, x: torch.Tensor) -> torch.Tensor:
        return F.linear(x, t[f"{name}_proj.weight"])

    def rotate(x: torch.Tensor) -> torch.Tensor:
        return x * t["cos"] + torch.cat((-x[..., 64:], x[..., :64]), -1) * t["sin"]

    h = norm("input_layernorm", t["x"])
    q, k, v = (
        project(f"self_attn.{name}", h).unflatten(-1, (-1, 128)).transpose(1, 2)
        for name in "qkv"
    )
    o = attend(rotate(q), rotate(k), v, backend).transpose(1, 2).flatten(2)
    x = t["x"] + project("self_attn.o", o)
    h = norm("post_attention_layernorm", x)
    return x + project(
        "mlp.down", F.silu(project("mlp.gate", h)) * project("mlp.up", h)
    )


def llama_tensors() -> Tensors:
    frequencies = 5e5 ** (-torch.arange(0, 128, 2, device="cuda") / 128)
    angles = torch.outer(torch.arange(4096.0, device="cuda"), frequencies).repeat(1, 2)
    t = {
        "x": normal(2, 4096, 4096),
        "cos": angles.cos().bfloat16(),
        "sin": angles.sin().bfloat16(),
    }
    for name in ("input_layernorm", "post_attention_layernorm"):
        t[f"{name}.weight"] = 1 + normal(4096, scale=0.1)
    for name, rows, columns in (
        ("self_attn.q", 4096, 4096),
        ("self_attn.k", 1024, 4096),
        ("self_attn.v", 1024, 4096),
        ("self_attn.o", 4096, 4096),
        ("mlp.gate", 14336, 4096),
        ("mlp.up", 14336, 4096),
        ("mlp.down", 4096, 14336),
    ):
        t[f"{name}_proj.weight"] = normal(rows, columns, scale=columns**-0.5)
    return t


def llama_block() -> Workload:
    t = llama_tensors()
    return Workload(
        graph=llama.llama_block(2, "bf16"),
        inputs=t,
        expected={"y": decoder_block(widened(t), SDPBackend.EFFICIENT_ATTENTION)},
        peers=on_pytorch(decoder_block, t, SDPBackend.CUDNN_ATTENTION),
    )


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "resnet50_b1": lambda: resnet50(1),
    "resnet50_b128": lambda: resnet50(128),
    "llama_block": llama_block,
}
