"""One op of each family at random sizes, types and layouts, as a function of PyTorch's."""

import dataclasses
import functools
import math
import random
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.harness.device import device, seed, size
from benchmarks.harness.peers import Function, function_workload
from benchmarks.harness.workload import Workload, log_uniform
from benchmarks.workloads.random_products import ROUNDS, Case

COUNT = 1000


@dataclasses.dataclass(frozen=True)
class Scale:
    device: str
    elements: tuple[int, int]  # The range of the main tensor's.
    dtypes: Sequence[torch.dtype]
    most_flops: float


class Dice(random.Random):
    """Draws one case, whose tensors share a type and a layout."""

    def start(self, scale: Scale) -> None:
        self.scale = scale
        self.elements = round(log_uniform(self, *scale.elements))
        self.dtype = self.choice(scale.dtypes)
        self.is_awkward = self.random() < 0.35
        self.is_channels_last = self.random() < 0.5

    def size(self, least: int, most: int) -> int:
        """Evenly on a log scale. Unless the case is awkward, a multiple of 8."""
        n = round(log_uniform(self, least, most))
        return n if self.is_awkward or n < 8 else n // 8 * 8

    def normal(self, *dims: int, scale: float = 1) -> Tensor:
        x = (torch.randn(dims, device=self.scale.device) * scale).to(self.dtype)
        is_image = len(dims) > 3 and self.is_channels_last
        return x.movedim(1, -1).contiguous().movedim(-1, 1) if is_image else x

    def batch_of(self, *dims: int, flops: int = 1) -> Tensor:
        """As many samples as the case has elements for, if each takes so many operations."""
        elements = min(self.elements, self.scale.most_flops / flops)
        return self.normal(max(1, round(elements / math.prod(dims))), *dims)

    def rows(self) -> Tensor:
        return self.batch_of(self.size(4, min(65536, self.elements)))

    def image(self, channels: int = 0, rank: int = 2, flops: int = 1) -> Tensor:
        channels = channels or self.size(3, 512)
        pixels = min(self.elements, self.scale.most_flops / flops) / channels
        side = self.size(6, max(6, round(min(pixels, 1 << 16) ** (1 / rank))))
        return self.batch_of(channels, *[side] * rank, flops=flops)

    def tensor(self) -> Tensor:
        return self.choice((self.rows, self.image))()

    def indices(self, limit: int, *dims: int) -> Tensor:
        return torch.randint(limit, dims, device=self.scale.device)

    def case(self, function: Function, *tensors: Tensor, learns: bool = True) -> Case:
        t = {f"x{i}": x for i, x in enumerate(tensors)}
        return Case(function, t, training=learns and self.random() < 0.6)


Kind = Callable[[Dice], Case]
KINDS: list[Kind] = []


def kind(function: Kind) -> Kind:
    KINDS.append(function)
    return function


@kind
def activation(dice: Dice) -> Case:
    known = F.relu, F.gelu, F.silu, F.hardswish, F.mish, F.softplus, F.elu, torch.tanh
    return dice.case(dice.choice(known), dice.tensor())


@kind
def arithmetic(dice: Dice) -> Case:
    x = dice.tensor()
    other = dice.normal(*(n if dice.random() < 0.5 else 1 for n in x.shape))
    return dice.case(lambda x, y, z: x * y + z.sigmoid(), x, other, x.flip(0))


@kind
def reduction(dice: Dice) -> Case:
    x = dice.tensor()
    axes = dice.sample(range(x.dim()), dice.randint(1, x.dim() - 1))
    known = [torch.sum, torch.mean, torch.amax, torch.logsumexp]
    reduce = dice.choice([*known, functools.partial(torch.var, correction=0)])
    if math.prod(x.shape[axis] for axis in axes) == 1:
        axes = [1]
    return dice.case(lambda x: reduce(x, axes), x)


@kind
def argmax(dice: Dice) -> Case:
    return dice.case(lambda x: x.argmax(1).float() + 1, dice.tensor(), learns=False)


@kind
def softmax(dice: Dice) -> Case:
    function = dice.choice((F.softmax, F.log_softmax))
    return dice.case(lambda x: function(x, 1), dice.tensor())


@kind
def cross_entropy(dice: Dice) -> Case:
    x = dice.tensor()
    labels = dice.indices(x.shape[1], len(x), *x.shape[2:])
    return dice.case(lambda x, y: F.cross_entropy(x.float(), y), x, labels)


@kind
def row_norm(dice: Dice) -> Case:
    x, norm = dice.rows(), dice.choice((F.layer_norm, F.rms_norm))
    return dice.case(lambda x, w: norm(x, w.shape, w), x, dice.normal(x.shape[1]))


@kind
def batch_norm(dice: Dice) -> Case:
    x = dice.image()

    def norm(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return F.batch_norm(x, None, None, scale, bias, training=True)

    return dice.case(norm, x, dice.normal(x.shape[1]), dice.normal(x.shape[1]))


@kind
def group_norm(dice: Dice) -> Case:
    groups = dice.choice((1, 8, 32))
    x = dice.image(groups * dice.size(1, 32))
    scale, bias = dice.normal(x.shape[1]), dice.normal(x.shape[1])
    return dice.case(lambda x, w, b: F.group_norm(x, groups, w, b), x, scale, bias)


def convolution_of(dice: Dice, inputs: int, outputs: int, groups: int = 1) -> Case:
    """`inputs` and `outputs` are the channels of a group."""
    rank = dice.choice((1, 2, 2, 2, 3))
    window = [dice.choice((1, 3, 3) if rank == 3 else (1, 3, 3, 5, 7))] * rank
    motion = dice.choice((1, 1, 2)), window[0] // 2
    x = dice.image(inputs * groups, rank, 2 * outputs * math.prod(window))
    scale = (inputs * math.prod(window)) ** -0.5
    w = dice.normal(outputs * groups, inputs, *window, scale=scale)
    conv = getattr(F, f"conv{rank}d")
    return dice.case(lambda x, w: conv(x, w, None, *motion, groups=groups), x, w)


@kind
def convolution(dice: Dice) -> Case:
    return convolution_of(dice, dice.size(3, 256), dice.size(8, 256))


@kind
def grouped_convolution(dice: Dice) -> Case:
    width = dice.size(2, 32)
    return convolution_of(dice, width, width, dice.size(2, 32))


@kind
def depthwise_convolution(dice: Dice) -> Case:
    return convolution_of(dice, 1, 1, dice.size(8, 512))


@kind
def transposed_convolution(dice: Dice) -> Case:
    outputs, window = dice.size(3, 128), dice.choice((2, 3, 4))
    x = dice.image(dice.size(8, 256), flops=2 * outputs * window**2)
    w = dice.normal(x.shape[1], outputs, window, window, scale=0.1)
    return dice.case(lambda x, w: F.conv_transpose2d(x, w, stride=2), x, w)


@kind
def pooling(dice: Dice) -> Case:
    pool = dice.choice((F.max_pool2d, F.avg_pool2d))
    window = dice.choice(((2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 1, 2)))
    return dice.case(lambda x: pool(x, *window), dice.image())


@kind
def adaptive_pooling(dice: Dice) -> Case:
    side = dice.choice((1, 1, 2, 3, 6))
    return dice.case(lambda x: F.adaptive_avg_pool2d(x, side), dice.image())


@kind
def resizing(dice: Dice) -> Case:
    dice.elements //= 4
    mode = dice.choice(("nearest", "bilinear"))
    return dice.case(lambda x: F.interpolate(x, None, 2, mode), dice.image())


@kind
def padding(dice: Dice) -> Case:
    mode = dice.choice(("constant", "reflect", "replicate"))
    widths = [dice.randint(0, 3) for _ in range(4)]
    return dice.case(lambda x: F.pad(x, widths, mode), dice.image())


@kind
def concatenation(dice: Dice) -> Case:
    x = dice.tensor()
    axis = dice.randrange(x.dim())
    return dice.case(lambda *xs: torch.cat(xs, axis), x, x.flip(0))


@kind
def transposition(dice: Dice) -> Case:
    x = dice.tensor()
    order = dice.sample(range(x.dim()), x.dim())
    return dice.case(lambda x: x.permute(order).contiguous() * 2, x)


@kind
def shifting(dice: Dice) -> Case:
    x = dice.tensor()
    axis = dice.randrange(1, x.dim())
    known: list[Function] = [lambda x: x.flip(axis), lambda x: x.roll(3, axis)]
    return dice.case(dice.choice(known), x)


@kind
def embedding(dice: Dice) -> Case:
    table = dice.batch_of(dice.size(8, 2048))
    tokens = dice.indices(len(table), max(1, len(table) // dice.choice((1, 8))))
    return dice.case(lambda table, tokens: F.embedding(tokens, table), table, tokens)


@kind
def gather(dice: Dice) -> Case:
    x = dice.rows()
    places = dice.indices(x.shape[1], len(x), dice.size(1, x.shape[1]))
    return dice.case(lambda x, places: x.gather(1, places), x, places)


@kind
def index_add(dice: Dice) -> Case:
    x = dice.batch_of(dice.size(1, 2048))
    places = dice.indices(len(x), len(x))
    return dice.case(lambda x, i, y: x.index_add(0, i, y), x, places, x.flip(0))


@kind
def sorting(dice: Dice) -> Case:
    x = dice.rows()
    k = dice.size(1, min(64, x.shape[1]))
    known: list[Function] = [lambda x: x.sort()[0], lambda x: x.topk(k)[0]]
    return dice.case(dice.choice(known), x, learns=False)


@kind
def running_sum(dice: Dice) -> Case:
    x = dice.tensor()
    axis = dice.randrange(1, x.dim())
    return dice.case(lambda x: x.float().cumsum(axis), x)


@kind
def linear(dice: Dice) -> Case:
    inputs, outputs = dice.size(8, 4096), dice.size(8, 4096)
    x = dice.batch_of(inputs, flops=2 * outputs)
    w = dice.normal(outputs, inputs, scale=inputs**-0.5)
    return dice.case(F.linear, x, w, dice.normal(outputs))


@kind
def batched_product(dice: Dice) -> Case:
    rows, depth, columns = (dice.size(4, 512) for _ in range(3))
    dice.elements = dice.elements * min(rows, depth) // max(rows, depth, columns)
    a = dice.batch_of(rows, depth, flops=2 * columns)
    return dice.case(torch.bmm, a, dice.normal(len(a), depth, columns))


@kind
def attention(dice: Dice) -> Case:
    head, is_causal = dice.choice((32, 64, 128)), dice.random() < 0.5
    length = dice.size(16, max(16, min(4096, dice.elements // head // 4)))
    dice.is_channels_last = False
    q = dice.batch_of(4, length, head, flops=4 * length)
    attend = functools.partial(F.scaled_dot_product_attention, is_causal=is_causal)
    return dice.case(attend, q, q.flip(1), q.flip(2))


def draw(seed: int, number: int, scale: Scale) -> tuple[str, Case]:
    """The case, and a line that describes it."""
    chosen, dice = KINDS[number % len(KINDS)], Dice(f"{seed} {number}")
    dice.start(scale)
    case = chosen(dice)
    x = case.t["x0"]
    layout = "" if x.is_contiguous() else "channels-last "
    dtype = str(x.dtype).removeprefix("torch.")
    return f"{chosen.__name__} {dtype} {layout}{case}".strip(), case


def workload(number: int) -> Workload:
    elements = size((1 << 12, 1 << 26), (1 << 8, 1 << 10))
    dtypes = torch.bfloat16, torch.bfloat16, torch.float16, torch.float32
    line, case = draw(seed(), number, Scale(device(), elements, dtypes, 1e12))
    print(line)

    def exact(*xs: Tensor) -> object:
        # On a GPU, PyTorch 2.11 gets a padded avg_pool2d's gradient wrong in channels-last.
        return case.function(*(x.contiguous() for x in xs))

    found = function_workload(
        case.function, case.t, training=case.training, exact=exact
    )
    return dataclasses.replace(found, rounds=ROUNDS)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    f"op_random_{n}": functools.partial(workload, n) for n in range(COUNT)
}
