"""Products and convolutions of random sizes, as functions of PyTorch's.

Each prints its case to its log.
"""

import dataclasses
import functools
import random
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.harness.device import device, seed, size
from benchmarks.harness.peers import Function, function_workload
from benchmarks.harness.workload import (
    Tensors,
    Workload,
    channels_last,
    log_uniform,
    normal,
)
from benchmarks.workloads.products import scaled_by_row

COUNT = 60
ROUNDS = 15  # Of timing, during which all other jobs stand still.
ACTIVATIONS: list[Function] = [
    F.relu,
    F.silu,
    F.gelu,
    functools.partial(F.gelu, approximate="tanh"),
]


@dataclasses.dataclass(frozen=True)
class Case:
    function: Function
    t: Tensors
    training: bool = False
    exact: Function | None = None  # If the function itself takes no f32.

    def __str__(self) -> str:
        shapes = (f"{name}{list(x.shape)}" for name, x in self.t.items())
        return " ".join([*shapes, "training" if self.training else ""])


class Dice(random.Random):
    def size(self, least: int, most: int, multiple: int = 1) -> int:
        """Evenly on a log scale."""
        count = max(1, round(log_uniform(self, least, most) / multiple))
        return size(count, 1 + count % 3) * multiple

    def chance(self, share: float) -> bool:
        return self.random() < share

    def tokens(self) -> int:
        return self.size(256, 16384, self.choice((1, 128)))

    def width(self, least: int = 256, most: int = 6144) -> int:
        return self.size(least, most, self.choice((16, 64, 128)))


def weights(*dims: int) -> Tensor:
    return normal(*dims, scale=dims[-1] ** -0.5)


def activated(dice: Dice) -> Case:
    rows, depth, columns = dice.tokens(), dice.width(), dice.width()
    activation = dice.choice(ACTIVATIONS[1:])
    t = {
        "x": normal(rows, depth),
        "w": weights(columns, depth),
        "bias": normal(columns),
    }
    return Case(
        lambda x, w, bias: activation(F.linear(x, w, bias)), t, dice.chance(0.3)
    )


def perceptron(dice: Dice) -> Case:
    rows, width = dice.tokens(), dice.width(most=2048)
    hidden, activation = width * dice.choice((2, 3, 4)), dice.choice(ACTIVATIONS[1:])

    def block(x: Tensor, up: Tensor, bias: Tensor, down: Tensor) -> Tensor:
        return x + F.linear(activation(F.linear(x, up, bias)), down)

    t = {"x": normal(rows, width), "up": weights(hidden, width), "bias": normal(hidden)}
    return Case(block, t | {"down": weights(width, hidden)}, dice.chance(0.5))


def gated(dice: Dice, rows: int = 0) -> Case:
    width, activation = dice.width(512, 4096), dice.choice(ACTIVATIONS[1:])
    hidden = dice.width(2 * width, 4 * width)

    def block(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
        return x + F.linear(activation(F.linear(x, gate)) * F.linear(x, up), down)

    t = {name: weights(hidden, width) for name in ("gate", "up")}
    t = {"x": normal(rows or dice.tokens(), width), **t, "down": weights(width, hidden)}
    return Case(block, t, not rows and dice.chance(0.3))


def odd(dice: Dice) -> Case:
    depth = dice.size(256, 4096) if dice.chance(0.5) else dice.width(most=2048)
    t = {
        "x": normal(dice.size(512, 8192), depth),
        "w": weights(dice.size(1000, 30000) | 1, depth),
    }
    return Case(F.linear, t, dice.chance(0.5))


def experts(dice: Dice) -> Case:
    count, rows = dice.size(4, 128), dice.size(512, 32768, 8)
    depth, columns = dice.width(512, 2048), dice.width(512, 2048)
    shares = [dice.random() ** 2 for _ in range(count)]
    # PyTorch's gradient needs each group in whole 16-byte words.
    sizes = [
        8 * n
        for n in map(
            dice.choices(range(count), shares, k=rows // 8).count, range(count)
        )
    ]
    ends = torch.tensor(sizes, device=device()).cumsum(0).int()

    def exact(x: Tensor, w: Tensor, _: Tensor) -> Tensor:
        return F.silu(torch.cat([*map(F.linear, x.split(sizes), w)]))

    t = {"x": normal(rows, depth), "w": weights(count, columns, depth), "ends": ends}
    return Case(
        lambda x, w, ends: F.silu(torch._grouped_mm(x, w.mT, ends)),
        t,
        dice.chance(0.4),
        exact,
    )


def fp8(dice: Dice) -> Case:
    rows, depth, columns = dice.size(256, 8192, 16), dice.width(1024), dice.width(1024)
    activation: Function = dice.choice([lambda x: x, *ACTIVATIONS])
    t = {
        "x": normal(rows, depth).to(torch.float8_e4m3fn),
        "w": normal(columns, depth).to(torch.float8_e4m3fn),
        "rows": normal(rows, 1).float().abs(),
        "columns": weights(1, columns).float().abs(),
    }

    def scaled(x: Tensor, w: Tensor, *scales: Tensor) -> Tensor:
        return activation(torch._scaled_mm(x, w.t(), *scales, out_dtype=torch.bfloat16))

    return Case(scaled, t, exact=lambda x, w, a, b: activation(F.linear(x, w) * a * b))


def skinny(dice: Dice) -> Case:
    return gated(dice, rows=dice.size(1, 64))


def quantized(dice: Dice) -> Case:
    depth, columns = dice.width(1024, 14336), dice.width(1024, 14336)
    w = normal(columns, depth, scale=25).to(
        dice.choice((torch.int8, torch.float8_e4m3fn))
    )
    return Case(
        scaled_by_row,
        {"x": normal(dice.size(1, 64), depth), "w": w, "scales": normal(columns)},
    )


def convolution(dice: Dice, width: int, groups: int, window: int) -> Case:
    channels, side = width * groups, dice.size(7, 112)
    batch = max(1, dice.size(1 << 20, 1 << 26) // (channels * side * side))
    stride, activation = (
        dice.choice((1, 1, 1, 2)),
        dice.choice([F.silu, F.hardswish, F.gelu]),
    )

    def layer(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return activation(F.conv2d(x, w, bias, stride, window // 2, groups=groups))

    t = {
        "x": channels_last(normal(min(batch, 256), channels, side, side)),
        "w": channels_last(normal(channels, width, window, window, scale=0.2)),
        "bias": normal(channels),
    }
    return Case(layer, t, dice.chance(0.5))


def depthwise(dice: Dice) -> Case:
    return convolution(dice, 1, dice.size(32, 1152, 8), dice.choice((3, 3, 5, 7)))


def depthwise_1d(dice: Dice) -> Case:
    """Causal, along the tokens, as in a state-space model."""
    channels, length, window = (
        dice.width(256, 4096),
        dice.size(256, 8192),
        dice.choice((3, 4, 7, 15, 31)),
    )

    def layer(x: Tensor, w: Tensor) -> Tensor:
        return F.silu(
            F.conv1d(x.mT, w, padding=window - 1, groups=channels)[..., :length]
        ).mT

    t = {
        "x": normal(dice.size(1, 8), length, channels),
        "w": weights(channels, 1, window),
    }
    return Case(layer, t, dice.chance(0.5))


def small_groups(dice: Dice) -> Case:
    return convolution(dice, dice.choice((8, 16, 24, 32, 48)), 1 + dice.size(2, 24), 3)


KINDS: list[Callable[[Dice], Case]] = [
    activated,
    perceptron,
    gated,
    odd,
    experts,
    fp8,
    skinny,
    quantized,
    depthwise,
    small_groups,
    depthwise,
    depthwise_1d,
]


def draw(seed: int, number: int) -> tuple[str, Case]:
    kind = KINDS[number % len(KINDS)]
    return kind.__name__, kind(Dice(f"{seed} {number}"))


def workload(number: int) -> Workload:
    kind, case = draw(seed(), number)
    print(kind, case)
    found = function_workload(
        case.function, case.t, training=case.training, exact=case.exact
    )
    return dataclasses.replace(found, rounds=ROUNDS)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    f"product_random_{n}": functools.partial(workload, n) for n in range(COUNT)
}
