"""Models and layers in f32 on the CPU, beside eager PyTorch on as many threads."""

import copy
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torchvision
import transformers
from torch import nn
from torch.fx.experimental.optimization import fuse

import sednn
import sednn.torch
from benchmarks.harness import figures
from benchmarks.harness.device import cpu_name
from examples.resnet import resnet

ROUNDS = 7
Run = Callable[[], torch.Tensor]


class Attention(nn.Module):  # type: ignore[misc]
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)


def models() -> Iterator[tuple[str, nn.Module, torch.Tensor]]:
    images, tokens = torch.randn(4, 3, 224, 224), torch.randint(1000, (4, 128))
    yield "resnet50", torchvision.models.resnet50(), images
    yield "mobilenet_v3", torchvision.models.mobilenet_v3_large(), images
    yield "bert", transformers.BertModel(transformers.BertConfig()), tokens
    yield (
        "gpt2",
        transformers.GPT2Model(transformers.GPT2Config(use_cache=False)),
        tokens,
    )


def layers() -> Iterator[tuple[str, nn.Module, torch.Tensor]]:
    def images(channels: int, side: int) -> torch.Tensor:
        return torch.randn(8, channels, side, side, requires_grad=True)

    rows = torch.randn(2048, 768, requires_grad=True)
    yield "conv", nn.Conv2d(64, 64, 3, padding=1), images(64, 56)
    yield "patches", nn.Conv2d(3, 768, 16, stride=16), images(3, 224)
    yield "grouped", nn.Conv2d(128, 128, 3, padding=1, groups=32), images(128, 28)
    yield "depthwise", nn.Conv2d(144, 144, 3, padding=1, groups=144), images(144, 56)
    yield "max_pool", nn.MaxPool2d(3, 2, 1), images(64, 112)
    yield "batch_norm", nn.BatchNorm2d(64), images(64, 56)
    yield "layer_norm", nn.LayerNorm(768), rows
    yield "softmax", nn.Softmax(1), rows
    yield "gelu", nn.GELU(), rows
    yield "linear", nn.Linear(768, 768), rows
    yield "attention", Attention(), torch.randn(2, 12, 512, 64, requires_grad=True)


def check(name: str, result: torch.Tensor, expected: torch.Tensor) -> None:
    if not (error := (result - expected).norm() / expected.norm()) < 1e-4:
        raise RuntimeError(f"{name} is wrong: relative error {error:.2g}")


def time_in_turns(runs: dict[str, Run]) -> dict[str, list[float]]:
    samples: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            time.sleep(0.25)  # OpenMP's threads spin for 0.2 s after their turn.
            run()  # Wakes its threads and warms the caches.
            began = time.perf_counter()
            run()
            samples[name].append((time.perf_counter() - began) * 1e6)
    return samples


def folded_resnet() -> dict[str, Run]:
    """A graph with bound weights, beside PyTorch with its batch norms folded."""
    model, image = torchvision.models.resnet50().eval(), torch.randn(1, 3, 224, 224)
    nhwc = image.contiguous(memory_format=torch.channels_last)
    folded = fuse(model)
    folded_nhwc = copy.deepcopy(folded).to(memory_format=torch.channels_last)
    frozen = torch.jit.optimize_for_inference(torch.jit.trace(model, image))
    ours = sednn.compile(resnet(50, 1, "f32"), "cpu").bind(model.state_dict())
    runs: dict[str, Run] = {
        "sednn": lambda: ours(image),
        "eager": lambda: folded(image),
        "eager, channels-last": lambda: folded_nhwc(nhwc),
        "frozen for oneDNN": lambda: frozen(image),
    }
    expected = copy.deepcopy(model).double()(image.double())
    for name, run in runs.items():
        check(name, run(), expected)
    return runs


def compiled(module: nn.Module, x: torch.Tensor, training: bool) -> dict[str, Run]:
    """Its forward is checked without dropout."""

    def forward(call: Callable[..., Any]) -> Any:
        y = call(x)
        return y if isinstance(y, torch.Tensor) else y.last_hidden_state

    def step(call: Callable[..., Any]) -> Any:
        with torch.set_grad_enabled(training):
            y = forward(call)
        if training:
            module.zero_grad()
            x.grad = None
            y.backward(dy)
        return y

    torch.compiler.reset()
    ours = torch.compile(module, backend="sednn")
    with torch.no_grad():
        dy = forward(module.eval())
        check("sednn", forward(ours), dy)
    module.train(training)
    return {"sednn": lambda: step(ours), "eager": lambda: step(module)}


def main() -> None:
    path = figures.argument_parser(__doc__).parse_args().json
    costs = figures.Costs(path, "The CPU")
    torch.manual_seed(0)
    torch.set_num_threads(sednn.open_device("cpu").core_count)

    def add(name: str, runs: dict[str, Run]) -> None:
        costs.add(f"host_{name}", cpu_name(), time_in_turns(runs))

    with torch.no_grad():
        add("resnet50", folded_resnet())
    for name, module, x in models():
        add(f"{name}_inference", compiled(module, x, training=False))
        add(f"{name}_training", compiled(module, x, training=True))
    for name, module, x in layers():
        add(name, compiled(module, x, training=True))


if __name__ == "__main__":
    main()
