"""Whole models through `torch.compile(backend="sednn")`, beside its default backend."""

import atexit
import copy
import functools
import shutil
import tempfile
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torch.nn.attention import SDPBackend

import sednn.torch
from benchmarks import models
from benchmarks.workload import Tensors, Workload, normal, tolerance_beside

# A model in f32, and its input.
Example = tuple[nn.Module, torch.Tensor]


def bert(batch: int) -> Example:
    from transformers import BertConfig, BertModel  # No other workload needs it.

    # Contenders would draw different masks, and could not be checked.
    config = BertConfig(attention_probs_dropout_prob=0.0, hidden_dropout_prob=0.0)
    tokens = torch.randint(config.vocab_size, (batch, 512), device="cuda")

    # Its own forward, when traced, makes a mask that costs the peers their fused attention.
    def forward(model: Any, tokens: torch.Tensor) -> Any:
        return model.encoder(model.embeddings(tokens))[0]

    return _Model(forward, BertModel(config, add_pooling_layer=False)), tokens


def unet3d(batch: int) -> Example:
    def stage(inputs: int, outputs: int) -> nn.Module:
        layers = []
        for channels in (inputs, outputs):
            conv = nn.Conv3d(channels, outputs, 3, padding=1, bias=False)
            layers += [conv, nn.BatchNorm3d(outputs), nn.ReLU()]
        return nn.Sequential(*layers)

    def forward(parts: Any, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for down in parts.downs:
            skips.append(down(x))
            x = F.max_pool3d(skips[-1], 2)
        x = parts.bottom(x)
        for grow, up in zip(parts.grows, parts.ups, strict=True):
            x = up(torch.cat([skips.pop(), grow(x)], 1))
        return parts.head(x)

    widths = (128, 64, 32)
    parts = {
        "downs": nn.ModuleList([stage(1, 32), stage(32, 64), stage(64, 128)]),
        "bottom": stage(128, 256),
        "grows": nn.ModuleList(nn.ConvTranspose3d(2 * n, n, 2, 2) for n in widths),
        "ups": nn.ModuleList(stage(2 * n, n) for n in widths),
        "head": nn.Conv3d(32, 3, 1),
    }
    model = _Model(forward, nn.ModuleDict(parts))
    return model.to(memory_format=torch.channels_last_3d), normal(batch, 1, 96, 96, 96)


def llama_block() -> Example:
    t = dict(models.llama_tensors())
    x, rotary = t.pop("x"), {name: t.pop(name) for name in ("cos", "sin")}

    def forward(weights: Any, x: torch.Tensor) -> torch.Tensor:
        given: Tensors = {"x": x, **rotary, **dict(zip(t, weights, strict=True))}
        wide = x.dtype == torch.float32
        backend = SDPBackend.EFFICIENT_ATTENTION if wide else SDPBackend.CUDNN_ATTENTION
        return models.decoder_block(given, backend)

    return _Model(forward, nn.ParameterList(t.values())), x


class _Model(nn.Module):  # type: ignore[misc]
    def __init__(self, forward: Callable[..., torch.Tensor], parts: nn.Module) -> None:
        super().__init__()
        self._function, self.parts = forward, parts

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._function(self.parts, x)


def passes(call: Any, model: nn.Module, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The result, and in training the gradients of all matrices and filters.

    Those of vectors are computed too, but some are 0, so no relative error fits them.
    """
    with torch.set_grad_enabled(model.training):
        y = call(x)
    if not model.training:
        return (y,)
    # Unlike y itself, it does not vanish in a last norm's backward.
    seed = y.detach().flip(-1)
    gradients = torch.autograd.grad(y, list(model.parameters()), seed)
    return y.detach(), *(g for g in gradients if g.squeeze().dim() > 1)


def workload(make: Callable[[], Example], training: bool) -> Workload:
    torch.compiler.reset()
    model, x = make()
    model = model.to(x.device, torch.bfloat16).train(training)
    for module in model.modules():
        if isinstance(module, torchvision.ops.StochasticDepth):
            module.p = 0.0
    wide = copy.deepcopy(model).float()
    expected = passes(wide, wide, x.float() if x.is_floating_point() else x)

    def contender(**settings: Any) -> Callable[[], tuple[torch.Tensor, ...]]:
        own = copy.deepcopy(model)
        call = torch.compile(own, dynamic=False, **settings) if settings else own
        return functools.partial(passes, call, own, x)

    eager = contender()
    cache = tempfile.mkdtemp()  # Empty. A backward's stages share their tuning in it.
    atexit.register(shutil.rmtree, cache)
    ours = {"strict": True, "freeze": not training, "cache_directory": cache}
    return Workload(
        graph=contender(backend=sednn.torch.backend, options=ours),
        inputs={},
        expected={str(i): y for i, y in enumerate(expected)},
        peers={
            "eager": eager,
            "torch.compile": contender(options={"freezing": not training}),
        },
        tolerance=tolerance_beside(eager, expected),
    )


EXAMPLES: dict[str, Callable[[], Example]] = {
    "resnet50_b1": lambda: models.vision("resnet50", 1),
    "resnet50_b128": lambda: models.vision("resnet50", 128),
    "llama_block": llama_block,
    "convnext_tiny": lambda: models.vision("convnext_tiny", 64),
    "vit_b_16": lambda: models.vision("vit_b_16", 64),
    "bert_base": lambda: bert(32),
    "unet3d": lambda: unet3d(2),
}
WORKLOADS: dict[str, Callable[[], Workload]] = {
    f"compiled_{name}{suffix}": functools.partial(workload, make, bool(suffix))
    for name, make in EXAMPLES.items()
    for suffix in ("", "_training")
    if (name, suffix) != ("resnet50_b1", "_training")
}
