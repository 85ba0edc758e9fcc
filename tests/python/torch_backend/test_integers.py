"""Integers are exact in all 64 bits, and wrap as eager's do."""

import pytest
import torch
from eager_comparison import compiled
from single_ops import through_sednn

aten = torch.ops.aten

TYPES = [torch.int64, torch.int32, torch.int8, torch.uint8]
AT = torch.tensor([0, 0, 2, 0, 2, 2])

# Each gives the op and its arguments, for x and y of [6, 6]. y holds no 0 and no -1.
CALLS = {
    "add": lambda x, y: (aten.add.Tensor, x, y),
    "add a number": lambda x, y: (aten.add.Tensor, x, 2**53 + 1),
    "mul": lambda x, y: (aten.mul.Tensor, x, y),
    "mul by a number": lambda x, y: (aten.mul.Tensor, x, -(2**62) - 3),
    "abs": lambda x, y: (aten.abs.default, x),
    "floor_divide": lambda x, y: (aten.floor_divide.default, x, y),
    "remainder": lambda x, y: (aten.remainder.Tensor, x, y),
    "remainder by a number": lambda x, y: (aten.remainder.Scalar, x, 2**61 + 200),
    "fmod": lambda x, y: (aten.fmod.Tensor, x, y),
    "pow": lambda x, y: (aten.pow.Tensor_Tensor, x, y % 9),
    "pow by a number": lambda x, y: (aten.pow.Tensor_Scalar, x, 7),
    "compare": lambda x, y: (aten.gt.Scalar, x, 2**63 - 2),
    "maximum": lambda x, y: (aten.maximum.default, x, y),
    "sum": lambda x, y: (aten.sum.dim_IntList, x, [0]),
    "cumsum": lambda x, y: (aten.cumsum.default, x, 0),
    "max": lambda x, y: (aten.max.default, x),
    "amin": lambda x, y: (aten.amin.default, x, [0]),
    "argmax": lambda x, y: (aten.argmax.default, x, 0),
    "argmin": lambda x, y: (aten.argmin.default, x),
    "index_add": lambda x, y: (aten.index_add.default, x, 0, AT.to(x.device), y),
    "scatter_add": lambda x, y: (
        aten.scatter_add.default,
        *(x, 1, AT.to(x.device).expand(6, 6), y),
    ),
    "index_put": lambda x, y: (aten.index_put.default, x, [AT.to(x.device)], y, True),
    "pad": lambda x, y: (aten.constant_pad_nd.default, x, [1, 0], x.max().item()),
    "fill": lambda x, y: (aten.full_like.default, x, x.max().item()),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_op_is_exact_at_the_limits(device, name):
    for dtype in TYPES if device == "cpu" else TYPES[::2]:
        least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        numbers = [most - 1, most, least + 2, least + 1, most // 3, 7]
        x = torch.tensor(numbers, dtype=dtype)[:, None].repeat(1, 6)
        op, *arguments = CALLS[name](x, x.T.contiguous())
        want = op(*arguments)
        op, *arguments = CALLS[name](x.to(device), x.T.contiguous().to(device))
        (got,) = through_sednn(op, tuple(arguments), {})
        assert (got.dtype, got.tolist()) == (want.dtype, want.tolist())


def test_numbers_stay_exact_once_they_vary(device):
    add = compiled(lambda x, n: x + n)
    for n in (2, 3, 2**53 + 1, -(2**63)):
        assert add(torch.tensor([0], device=device), n).item() == n


def test_a_range_of_huge_numbers(device):
    start = 2**60 + 1
    got = compiled(lambda x: x + torch.arange(start, start + 7, 3, device=x.device))(
        torch.zeros(3, dtype=torch.int64, device=device)
    )
    assert got.tolist() == [start, start + 3, start + 6]


def test_a_polynomial_hash_picks_eagers_rows(device):
    def embed(tokens, table):
        powers = 1_000_000_007 ** torch.arange(8, device=tokens.device)
        return table[(tokens * powers).sum(-1) % len(table)]

    tokens = torch.randint(256, (20, 8), device=device)
    table = torch.arange(1009.0, device=device)
    hashes = (
        sum(token * 1_000_000_007**i for i, token in enumerate(row))
        for row in tokens.tolist()
    )
    want = [((h + 2**63) % 2**64 - 2**63) % 1009 for h in hashes]
    assert compiled(embed)(tokens, table).tolist() == want
