"""Matrix products: perceptrons, experts, and weights of few bits."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.harness.device import device, on_gpu, size
from benchmarks.harness.peers import (
    Function,
    function_workload,
    numbered,
    on_pytorch,
    through_sednn,
)
from benchmarks.harness.workload import Workload, bytes_of, declare, indices, normal


def matmul() -> Workload:
    rows, inputs, outputs = size((8192, 1024, 4096), (8, 16, 32))
    x, w = normal(rows, inputs), normal(outputs, inputs, scale=1 / 32)
    bias = normal(outputs)

    def layer(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return F.gelu(F.linear(x, w, bias), approximate="tanh")

    def with_epilogue() -> Tensor:
        return torch._addmm_activation(bias, x, w.T, use_gelu=True)

    return Workload(
        graph=f"""
            input x: bf16[{rows},{inputs}]
            weight w: bf16[{outputs},{inputs}]
            weight bias: bf16[{outputs}]
            p = matmul(x, transpose(w, order=[1,0]))
            output y = gelu_approx_tanh(add(p, bias))""",
        inputs={"x": x, "w": w, "bias": bias},
        expected={"y": layer(x.float(), w.float(), bias.float())},
        peers=on_pytorch(layer, x, w, bias) | {"cuBLASLt epilogue": with_epilogue},
    )


def odd_sizes() -> Workload:
    rows, columns, depth = size((8192, 50257, 768), (8, 33, 8))
    t = {"a": normal(rows, depth), "b": normal(columns, depth)}
    return function_workload(lambda a, b: a @ b.t(), t, training=True)


def mlp(tokens: int, width: int, hidden: int) -> Workload:
    def block(
        x: Tensor, scale: Tensor, gate: Tensor, up: Tensor, down: Tensor
    ) -> Tensor:
        h = F.rms_norm(x, x.shape[-1:], scale, 1e-5)
        return x + F.linear(F.silu(F.linear(h, gate)) * F.linear(h, up), down)

    tokens, width, hidden = size((tokens, width, hidden), (min(tokens, 4), 16, 32))
    weight = functools.partial(normal, scale=size(0.02, 0.25))
    t = {
        "x": normal(tokens, width),
        "scale": normal(width),
        "gate": weight(hidden, width),
        "up": weight(hidden, width),
        "down": weight(width, hidden),
    }
    least = bytes_of(*t.values()) if tokens <= 16 else 0
    return function_workload(block, t, least_bytes=least)


def experts(count: int, tokens: int, inputs: int, outputs: int) -> Workload:
    tokens, inputs, outputs = size((tokens, inputs, outputs), (256, 32, 32))
    x, w = normal(tokens, inputs), normal(count, outputs, inputs, scale=0.02).mT
    choices = torch.multinomial(torch.rand(count) + 0.3, tokens, replacement=True)
    sizes = torch.bincount(choices, minlength=count).to(device())
    ends = sizes.cumsum(0).int()
    t = {"x": x, "w": w, "starts": (ends - sizes).int()}
    groups = zip(x.float().split(sizes.tolist()), w.float(), strict=True)
    return Workload(
        graph=f"{declare(t)}output y = grouped_matmul(x, w, starts)",
        inputs=t,
        expected={"y": torch.cat([rows @ weight for rows, weight in groups])},
        peers=on_pytorch(lambda *xs: torch._grouped_mm(*xs), x, w, ends),
    )


def routed_experts() -> Workload:
    """Each token visits 8 gated perceptrons, whose weighted results are added."""
    count, tokens, width, hidden = size((32, 4096, 2048, 768), (8, 16, 32, 16))
    chosen, order = torch.rand(tokens, count).topk(8).indices.flatten().sort()
    sizes = torch.bincount(chosen, minlength=count)
    t = {
        "x": normal(tokens, width),
        "up": normal(count, 2 * hidden, width, scale=width**-0.5),
        "down": normal(count, width, hidden, scale=hidden**-0.5),
        "shares": normal(8 * tokens, 1),
        "rows": (order // 8).to(device()),
        "ends": sizes.cumsum(0).int().to(device()),
    }

    def layer(
        product: Function, x: Tensor, up: Tensor, down: Tensor, *routes: Tensor
    ) -> Tensor:
        shares, rows, ends = routes
        gate, value = product(x[rows], up.mT, ends).chunk(2, -1)
        y = product(F.silu(gate) * value, down.mT, ends)
        return x.index_add(0, rows, y * shares)

    def one_by_one(x: Tensor, w: Tensor, _: Tensor) -> Tensor:
        return torch.cat([*map(torch.mm, x.split(sizes.tolist()), w)])

    return function_workload(
        lambda *xs: layer(torch._grouped_mm, *xs),
        t,
        exact=functools.partial(layer, one_by_one),
    )


def rotary_projections() -> Workload:
    """Llama's q, k and v, with the rotary embedding of the first two."""
    batch, length, width, head = size((8, 1024, 2048, 64), (2, 8, 64, 16))

    def project(
        x: Tensor, q: Tensor, k: Tensor, v: Tensor, cos: Tensor, sin: Tensor
    ) -> tuple[Tensor, ...]:
        def rotated(y: Tensor) -> Tensor:
            first, second = y.chunk(2, -1)
            return y * cos + torch.cat((-second, first), -1) * sin

        q, k, v = (
            F.linear(x, w).unflatten(-1, (-1, head)).transpose(1, 2) for w in (q, k, v)
        )
        return rotated(q), rotated(k), v

    t = [normal(batch, length, width)]
    t += [normal(width // n, width, scale=width**-0.5) for n in (1, 4, 4)]
    t += [normal(length, head), normal(length, head)]
    return Workload(
        graph=functools.partial(through_sednn(project), *t),
        inputs={},
        expected=numbered(project(*(x.float() for x in t))),
        peers=on_pytorch(project, *t),
    )


def fp8_row_scales() -> Workload:
    n = size(8192, 32)
    a, b = (normal(n, n).to(torch.float8_e4m3fn) for _ in range(2))
    rows, columns = (normal(*dims).float().abs() for dims in ((n, 1), (1, n)))
    t = {"a": a, "b": b.t(), "rows": rows, "columns": columns}

    def scaled(*operands: Tensor) -> Tensor:
        return torch._scaled_mm(*operands, out_dtype=torch.bfloat16)

    return Workload(
        graph=f"{declare(t)}output y = convert(mul(mul(matmul(a, b), rows), columns), to=bf16)",
        inputs=t,
        expected={"y": a.float() @ b.float().t() * rows * columns},
        peers=on_pytorch(scaled, *t.values()),
    )


def weight_dims() -> tuple[int, int]:
    return size((14336, 4096), (16, 256))


def scaled_by_row(x: Tensor, w: Tensor, scales: Tensor) -> Tensor:
    return F.linear(x, w.to(x.dtype)) * scales


def byte_weights(dtype: torch.dtype) -> dict[str, Tensor]:
    outputs, inputs = weight_dims()
    w = normal(outputs, inputs, scale=30).to(dtype)
    return {"x": normal(1, inputs), "w": w, "scales": normal(outputs)}


def int8_weights() -> Workload:
    t = byte_weights(torch.int8)
    return function_workload(scaled_by_row, t, least_bytes=bytes_of(*t.values()))


def fp8_weights() -> Workload:
    t = byte_weights(torch.float8_e4m3fn)
    return Workload(
        graph=f"""{declare(t)}
            wide = transpose(convert(w, to=bf16), order=[1,0])
            output y = mul(matmul(x, wide), scales)""",
        inputs=t,
        expected={"y": scaled_by_row(*(x.float() for x in t.values()))},
        peers=on_pytorch(scaled_by_row, *t.values()),
        least_bytes=bytes_of(*t.values()),
    )


def int4_weights() -> Workload:
    """With a scale for each 128 weights of a row."""
    (outputs, inputs), block = weight_dims(), 128
    values = indices(16, outputs, inputs) - 8
    x, scales = normal(1, inputs), normal(outputs, inputs // block)
    # Two's complement, with the first of each pair in the low bits.
    packed = (values[:, ::2] & 15 | (values[:, 1::2] & 15) << 4).to(torch.uint8)

    def scaled(x: Tensor, values: Tensor, scales: Tensor) -> Tensor:
        w = values.to(x.dtype).view(outputs, -1, block) * scales[..., None]
        return F.linear(x, w.flatten(1))

    def unpacking(x: Tensor, pairs: Tensor, scales: Tensor) -> Tensor:
        return scaled(x, torch.stack([pairs << 4 >> 4, pairs >> 4], -1), scales)

    peers = on_pytorch(unpacking, x, packed.view(torch.int8), scales)
    if on_gpu():
        # PyTorch's own kernel takes them offset by 8, with the first in the high bits.
        swapped = (packed << 4 | packed >> 4) ^ 0x88
        tiles = torch._convert_weight_to_int4pack(swapped, 8)
        with_zeros = torch.stack([scales.t(), torch.zeros_like(scales.t())], -1)
        peers["int4pack_mm"] = functools.partial(
            torch._weight_int4pack_mm, x, tiles, block, with_zeros.contiguous()
        )
    t = {"x": x, "scales": scales}
    return Workload(
        graph=f"""{declare(t)}
            input w: i4[{outputs},{inputs}]
            wide = block_dequantize(w, scales, block=[{block}], type=bf16)
            output y = matmul(x, transpose(wide, order=[1,0]))""",
        inputs=t | {"w": packed},
        expected={"y": scaled(x.float(), values, scales.float())},
        peers=peers,
        least_bytes=bytes_of(x, packed, scales),
    )


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "matmul": matmul,
    "matmul_odd_sizes": odd_sizes,
    "mlp_one_token": lambda: mlp(1, 2048, 8192),
    "mlp_16_tokens": lambda: mlp(16, 4096, 14336),
    "mlp_8192_tokens": lambda: mlp(8192, 2048, 8192),
    "experts_8": lambda: experts(8, 16384, 4096, 4096),
    "experts_128": lambda: experts(128, 32768, 2048, 768),
    "experts_routed": routed_experts,
    "rotary_projections": rotary_projections,
    "fp8_row_scales": fp8_row_scales,
    "int8_weights_one_token": int8_weights,
    "fp8_weights_one_token": fp8_weights,
    "int4_weights_one_token": int4_weights,
}
