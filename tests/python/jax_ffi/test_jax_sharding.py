"""The explicit ops on sharded arrays, outside `shard_map`."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jax_checks import assert_close, normal, plain_norm

import sednn.jax

NWC = ("NWC", "WIO", "NWC")
OURS = {
    "attention": partial(sednn.jax.attention, is_causal=True),
    "norm": sednn.jax.layer_norm,
    "conv": lambda x, w: sednn.jax.conv(x, w, (1,), "SAME", dimension_numbers=NWC),
}
JAXS = {
    "attention": partial(jax.nn.dot_product_attention, is_causal=True),
    "norm": plain_norm,
    "conv": lambda x, w: jax.lax.conv_general_dilated(
        x, w, (1,), "SAME", dimension_numbers=NWC
    ),
}
BOTH = P("a", None, "b")


def value_and_gradients(function):
    def both(*arguments):
        y, pull_back = jax.vjp(function, *arguments)
        return y, pull_back(jnp.cos(y))

    return jax.jit(both)


def run_sharded(function, arguments, specs, axis_type):
    """The results, the collectives, and the dims of the first call's first result."""
    mesh = jax.make_mesh(
        (2, 2), ("a", "b"), (axis_type,) * 2, devices=jax.devices("cpu")
    )
    with jax.set_mesh(mesh):
        placed = [
            jax.device_put(np.asarray(x), NamedSharding(mesh, spec))
            for x, spec in zip(arguments, specs, strict=True)
        ]
        compiled = value_and_gradients(function).lower(*placed).compile()
        results = compiled(*placed)
    text = compiled.as_text()
    collectives = set(re.findall(r" (all-[a-z-]+|collective-permute)\(", text))
    dims = re.search(r'= \(f32\[([\d,]+)\].*custom_call_target="sednn"', text)[1]
    return results, collectives, tuple(map(int, dims.split(",")))


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize(
    ("op", "shapes", "specs", "shard", "collectives"),
    [
        ("attention", [(4, 6, 4, 8)] * 3, [BOTH] * 3, (2, 6, 2, 8), set()),
        (
            "attention",
            [(4, 6, 8, 8), (4, 6, 2, 8), (4, 6, 2, 8)],
            [BOTH] * 3,
            (2, 6, 4, 8),
            set(),
        ),
        (  # One head of keys, and a bias that the batch shares: their gradients add up.
            "attention",
            [(4, 6, 4, 8), (4, 6, 1, 8), (4, 6, 1, 8), (1, 4, 6, 6)],
            [BOTH, P("a"), P("a"), P(None, "b")],
            (2, 6, 2, 8),
            {"all-reduce"},
        ),
        (
            "attention",
            [(4, 6, 8, 8), (4, 6, 4, 8), (4, 6, 4, 8), (4, 8, 6, 6)],
            [BOTH, BOTH, BOTH, P("a", "b")],
            (2, 6, 4, 8),
            set(),
        ),
        ("norm", [(4, 6, 8), 8, 8], [P("a", "b"), P(), P()], (2, 3, 8), {"all-reduce"}),
        (
            "conv",
            [(8, 6, 4), (3, 4, 2)],
            [P(("a", "b")), P()],
            (2, 6, 2),
            {"all-reduce"},
        ),
    ],
)
def test_each_device_gets_only_its_shard(
    op, shapes, specs, shard, collectives, axis_type
):
    arguments = normal(*shapes)
    got, found, dims = run_sharded(OURS[op], arguments, specs, axis_type)
    assert (found, dims) == (collectives, shard)
    assert_close(got, value_and_gradients(JAXS[op])(*arguments))


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_an_axis_that_the_op_needs_whole_is_gathered(axis_type):
    arguments = normal((4, 8), 8)
    got, _, dims = run_sharded(OURS["norm"], arguments, [P("a", "b"), P()], axis_type)
    assert dims == (2, 8)
    assert_close(got, value_and_gradients(plain_norm)(*arguments))


def test_dropout_draws_the_mask_of_one_device():
    attend = partial(
        sednn.jax.attention, dropout_rate=0.5, dropout_key=jax.random.key(0)
    )
    arguments = normal(*[(4, 6, 4, 8)] * 3)
    got, _, _ = run_sharded(attend, arguments, [BOTH] * 3, AxisType.Auto)
    assert_close(got, value_and_gradients(attend)(*arguments))
