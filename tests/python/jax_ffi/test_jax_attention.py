from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.nn import dot_product_attention
from jax_checks import (
    assert_close,
    assert_same_with_gradients,
    loops,
    normal,
    with_gradients,
)

import sednn
from sednn.jax import attention

pytestmark = pytest.mark.usefixtures("on_device")

Q, KV = (2, 5, 4, 8), (2, 7, 2, 8)
MASK = np.arange(35).reshape(5, 7) % 3 != 1
LENGTHS = {
    "query_seq_lengths": np.array([5, 3], np.int32),
    "key_value_seq_lengths": np.array([4, 7], np.int32),
}


@pytest.mark.parametrize(
    ("shapes", "keywords"),
    [
        ((Q, KV, KV), {"is_causal": True, "scale": 0.7}),
        ((Q, KV, KV, (1, 4, 5, 7)), {"mask": MASK, **LENGTHS}),
        ((Q, KV, KV, (2, 1, 1, 7)), {"local_window_size": (2, 1)}),
        ((Q[1:], KV[1:], KV[1:]), {"local_window_size": 2, "is_causal": True}),
    ],
)
def test_matches_jax_with_gradients(shapes, keywords):
    assert_same_with_gradients(
        partial(attention, **keywords),
        partial(dot_product_attention, **keywords),
        *normal(*shapes),
    )


def test_bf16_is_within_rounding_of_f32():
    narrow = normal((2, 128, 4, 64), *[(2, 128, 2, 64)] * 2, dtype=jnp.bfloat16)
    got = with_gradients(partial(attention, is_causal=True))(*narrow)
    want = with_gradients(partial(dot_product_attention, is_causal=True))(
        *(x.astype(jnp.float32) for x in narrow)
    )
    assert all(x.dtype == jnp.bfloat16 for x in jax.tree.leaves(got))
    assert_close(got, want, 2e-2)


def test_residual_and_a_traced_scale():
    def loss(f, q, k, v, scale):
        o, lse = f(q, k, v, scale=scale, return_residual=True)
        return o * lse[..., None]

    assert_same_with_gradients(
        partial(loss, attention),
        partial(loss, dot_product_attention),
        *normal(Q, KV, KV, ()),
    )


@pytest.mark.parametrize("axes", [(1, None, None, None), (None, 0, 0, 0)])
def test_vmap_is_one_larger_batch(axes):
    shapes = [
        s if axis is None else (*s[:axis], 3, *s[axis:])
        for s, axis in zip((Q, KV, KV, (1, 4, 5, 7)), axes, strict=True)
    ]
    ours, theirs = (
        jax.vmap(partial(f, mask=MASK, **LENGTHS), axes)
        for f in (attention, dot_product_attention)
    )
    assert_same_with_gradients(ours, theirs, *normal(*shapes))
    assert not loops(with_gradients(ours), *normal(*shapes))


def test_a_constant_bias_gets_no_gradient_computed():
    q, k, v, bias = normal(Q, KV, KV, (1, 4, 5, 7))
    program = jax.make_jaxpr(jax.grad(lambda q: attention(q, k, v, bias).sum()))(q)
    assert "with_dbias=False" in str(program)


@jax.jit
def dropped(q, k, v, key):
    return attention(q, k, v, dropout_rate=0.25, dropout_key=key)


def test_dropout_follows_the_key_in_both_directions():
    q, k, v = normal(*[(2, 16, 4, 16)] * 3)
    identity = jnp.broadcast_to(jnp.eye(16)[:, None], v.shape)  # Shows the weights.
    keys = jax.random.split(jax.random.key(0), 2)
    kept, other = (np.asarray(dropped(q, k, identity, key)) != 0 for key in keys)
    assert kept.mean() == pytest.approx(0.75, abs=0.04)
    assert (kept == other).mean() == pytest.approx(0.75**2 + 0.25**2, abs=0.04)

    def by_hand(q, k, v):
        weights = dot_product_attention(q, k, identity) * kept / 0.75
        return jnp.einsum("btns,bsnh->btnh", weights, v)

    assert_same_with_gradients(partial(dropped, key=keys[0]), by_hand, q, k, v)
    mapped = jax.vmap(dropped, (None, None, None, 0))(q, k, identity, keys)
    np.testing.assert_array_equal(np.asarray(mapped) != 0, [kept, other])
    with jax.enable_x64(True):
        wide = np.asarray(dropped(q, k, identity, keys[0]))
    np.testing.assert_array_equal(wide != 0, kept)


NO_KEYS = {"key_value_seq_lengths": np.array([0, 2], np.int32)}
THIRD_ROW = np.arange(5)[:, None] == np.full(7, 2)


@pytest.mark.parametrize(
    ("kv", "keywords"),
    [
        (KV, {"mask": ~THIRD_ROW}),
        (KV, {"mask": np.arange(7) >= 2, "is_causal": True}),
        (KV, LENGTHS | NO_KEYS),
        (KV, LENGTHS | NO_KEYS | {"local_window_size": 1}),
        ((2, 3, 2, 8), {"local_window_size": 1}),
    ],
)
def test_a_query_that_sees_no_key_averages_the_values(kv, keywords):
    ours, theirs = (partial(f, **keywords) for f in (attention, dot_product_attention))
    arrays = normal(Q, kv, kv)
    assert_same_with_gradients(ours, theirs, *arrays)
    got, want = (
        jax.jit(partial(f, return_residual=True))(*arrays)[1] for f in (ours, theirs)
    )
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("low", "causal"), [(np.finfo(np.float32).min, False), (-1e9, True)]
)
def test_a_row_of_a_huge_negative_bias_has_jaxs_gradients(low, causal):
    assert_same_with_gradients(
        partial(attention, is_causal=causal),
        partial(dot_product_attention, is_causal=causal),
        *normal(Q, KV, KV),
        jnp.where(THIRD_ROW, np.float32(low), 0),
    )


@pytest.mark.parametrize("low", [jnp.finfo(jnp.bfloat16).min, -1e9])
def test_a_row_of_a_huge_negative_bias_in_bf16(low):
    bias = jnp.zeros((128, 128), jnp.bfloat16).at[2].set(low)
    arrays = normal(*[(1, 128, 2, 64)] * 3, dtype=jnp.bfloat16)
    got = with_gradients(partial(attention, bias=bias))(*arrays)
    want = with_gradients(partial(dot_product_attention, bias=bias))(
        *(x.astype(jnp.float32) for x in arrays)
    )
    assert_close(got, want, 2e-2)


def test_a_row_of_minus_infinity_is_nan_as_in_jax():
    arrays = *normal(Q, KV, KV), jnp.where(THIRD_ROW, -np.inf, 0)
    got, want = (jax.jit(f)(*arrays) for f in (attention, dot_product_attention))
    assert np.isnan(want[:, 2]).all()
    np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize("keywords", [{}, {"is_causal": True}, LENGTHS])
def test_the_common_forms_take_no_mean(keywords):
    program = jax.make_jaxpr(partial(attention, **keywords))(*normal(Q, KV, KV))
    assert "reduce_sum" not in str(program) and "with_lse=False" in str(program)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"implementation": "xla"}, "cannot be 'xla'"),
        ({"dropout_rate": 0.1}, "needs a dropout_key"),
        ({"local_window_size": (1, -1)}, "lookahead must not be negative"),
        ({"bias": np.zeros((3, 5, 7), np.float32)}, r"f32\[1,3,5,7\]"),
    ],
)
def test_refusals_name_the_cause(keywords, message):
    with pytest.raises(sednn.InvalidArgumentError, match=message):
        attention(*normal(Q, KV, KV), **keywords)


def test_a_second_derivative_is_refused():
    q, k, v = normal(Q, KV, KV)
    slope = jax.grad(lambda q: attention(q, k, v).sum())
    with pytest.raises(sednn.UnsupportedError, match="only first derivatives"):
        jax.make_jaxpr(jax.grad(lambda q: slope(q).sum()))(q)


def with_functions(q, k, v, table, gain, ids):
    return attention(
        q,
        k,
        v,
        score_mod=lambda score, head, query, key, aux0, aux1: (
            score * aux1 + aux0[head, key - query + 4]
        ),
        mask_mod=lambda batch, query, key, aux2: aux2[batch, query] == key // 3,
        aux=(table, gain, ids),
    )


def with_dense_forms(q, k, v, table, gain, ids):
    query, key = jnp.arange(5)[:, None], jnp.arange(7)
    bias, mask = table[None, :, key - query + 4], ids[:, None, :, None] == key // 3
    return dot_product_attention(q * gain.transpose(1, 0, 2), k, v, bias, mask)


# A query with the id 3 sees no key.
IDS = np.array([[0, 1, 2, 1, 0], [2, 3, 0, 1, 1]], np.int32)


def test_functions_read_arrays_which_get_gradients():
    assert_same_with_gradients(
        partial(with_functions, ids=IDS),
        partial(with_dense_forms, ids=IDS),
        *normal(Q, KV, KV, (4, 11), (4, 5, 1)),
    )


def test_vmap_keeps_the_batch_that_a_function_sees():
    q, *rest = normal((3, *Q), KV, KV, (4, 11), (4, 5, 1))
    got, want = (
        jax.vmap(lambda q, f=f: f(q, *rest, IDS))(q)
        for f in (with_functions, with_dense_forms)
    )
    assert_close(got, want)


def test_it_takes_the_keywords_that_flax_gives_its_attention_fn(on_device):
    q, k, v = normal(*[(2, 6, 4, 8)] * 3)
    mask, key = np.tri(6, dtype=np.float32)[None, None], jax.random.key(1)
    attend = partial(
        sednn.jax.attention,
        mask=mask,
        dropout_rng=key,
        dropout_rate=0.25,
        broadcast_dropout=True,
        dtype=None,
        precision=None,
        module=None,
    )
    plain = partial(jax.nn.dot_product_attention, mask=mask > 0)
    assert_same_with_gradients(partial(attend, deterministic=True), plain, q, k, v)

    def dropped(q, k, v):
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(8)
        weights = jax.nn.softmax(jnp.where(mask, scores, -jnp.inf))
        keep = jax.random.bernoulli(key, 0.75, (1, 1, 6, 6))
        return jnp.einsum("bhqk,bkhd->bqhd", weights * keep / 0.75, v)

    assert_same_with_gradients(partial(attend, deterministic=False), dropped, q, k, v)
