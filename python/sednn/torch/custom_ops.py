"""`torch.ops.sednn`: attention, layer norm and RMS norm, and their gradients.

Each runs sednn's op of the same name, and `flex_attention` runs attention with functions.
A gradient that is not `wanted` has no elements.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

import sednn
from sednn.torch import biases, eager, layouts, tangents

MOST_AUX = 4
FUNCTIONS = ("score_mod", "mask_mod")  # Each is the text of its graph.


def wide_type(x: Tensor) -> torch.dtype:
    """What an op on `x` computes in."""
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def add_op(b: sednn.Builder, op: str, given: Mapping[str, Any]) -> list[sednn.Value]:
    """Adds what the custom op runs, and gives the results at their places in its own."""
    functions = {n: sednn.parse(given[n]) for n in FUNCTIONS if given.get(n)}
    first = getattr(b, op.removeprefix("flex_"))(**{**given, **functions})
    results = list(first.results)
    if op == "flex_attention_backward" and given.get("bias") is None:
        results.insert(3, first)  # In place of dbias, which nobody can want.
    return results


def _build(
    b: sednn.Builder,
    inputs: eager.Values,
    op: str,
    bias_repeats: Sequence[int] | None = None,
    on_gpu: bool = False,
    **attributes: Any,
) -> Sequence[sednn.Value]:
    given = {**inputs, **attributes}
    if bias_repeats is not None:
        given = biases.adjusted(b, given, bias_repeats, on_gpu)
    return add_op(b, op, given)


def _custom_op(empty_results: Callable[..., tuple[Tensor, ...]]) -> Any:
    """Makes an op of a function that only allocates its results.

    The parameters are the op's operands and attributes, and perhaps `wanted`.
    """
    op = empty_results.__name__
    names = list(inspect.signature(empty_results).parameters)

    def allocate(*arguments: Any) -> tuple[Tensor, ...]:
        if tangents.are_possible():
            tangents.refuse(arguments)
        return empty_results(*arguments)

    def compute(*arguments: Any) -> tuple[Tensor, ...]:
        results = allocate(*arguments)
        inputs, attributes = {}, {}
        for name, argument in zip(names, arguments, strict=True):
            if isinstance(argument, Tensor):
                inputs[name] = argument
            elif name != "wanted":
                attributes[name] = argument
        if "q" in inputs and (bias := inputs.get("bias")) is not None:
            attributes["bias_repeats"] = layouts.repeated_axes(bias)
            attributes["on_gpu"] = bias.is_cuda
        eager.run(_build, inputs, results, op=op, **attributes)
        return results

    schema = torch.library.infer_schema(empty_results, mutates_args=())
    made = torch.library.custom_op(
        f"sednn::{op}", compute, mutates_args=(), schema=schema
    )
    made.register_fake(allocate)
    return made


def _gradients(wanted: Sequence[bool], *inputs: Tensor) -> Any:
    return tuple(
        torch.empty_like(x) if want else x.new_empty(0)
        for want, x in zip(wanted, inputs, strict=True)
    )


def _attended(q: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    # o takes q's layout, so that merging its heads afterwards needs no copy.
    rows, size = q.shape[:-1], v.shape[-1]
    o = torch.empty_like(q) if size == q.shape[-1] else q.new_empty((*rows, size))
    return o, q.new_empty(rows, dtype=wide_type(q))


@_custom_op
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    q_lengths: Tensor | None,
    kv_lengths: Tensor | None,
    state: Tensor | None,
    scale: float | None,
    causal: bool,
    window: int | None,
    dropout: float,
) -> tuple[Tensor, Tensor]:
    return _attended(q, v)


@_custom_op
def attention_backward(
    do: Tensor,
    o: Tensor,
    lse: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    q_lengths: Tensor | None,
    kv_lengths: Tensor | None,
    state: Tensor | None,
    scale: float | None,
    causal: bool,
    window: int | None,
    dropout: float,
    wanted: Sequence[bool],
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    dq, dk, dv = _gradients(wanted[:3], q, k, v)
    if bias is None or not wanted[3]:
        return dq, dk, dv, q.new_empty(0)
    return dq, dk, dv, bias.new_empty(bias.shape)


@_custom_op
def flex_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    aux0: Tensor | None,
    aux1: Tensor | None,
    aux2: Tensor | None,
    aux3: Tensor | None,
    mask: Tensor | None,
    block_mask: Tensor | None,
    q_lengths: Tensor | None,
    kv_lengths: Tensor | None,
    state: Tensor | None,
    scale: float | None,
    causal: bool,
    window: int | None,
    dropout: float,
    score_mod: str | None,
    mask_mod: str | None,
) -> tuple[Tensor, Tensor]:
    return _attended(q, v)


@_custom_op
def flex_attention_backward(
    do: Tensor,
    o: Tensor,
    lse: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    aux0: Tensor | None,
    aux1: Tensor | None,
    aux2: Tensor | None,
    aux3: Tensor | None,
    mask: Tensor | None,
    block_mask: Tensor | None,
    q_lengths: Tensor | None,
    kv_lengths: Tensor | None,
    state: Tensor | None,
    scale: float | None,
    causal: bool,
    window: int | None,
    dropout: float,
    score_mod: str | None,
    mask_mod: str | None,
    aux_gradients: int,
    wanted: Sequence[bool],
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    others = (
        x.new_empty(x.shape) if want and x is not None else q.new_empty(0)
        for want, x in zip(wanted[3:], (bias, aux0, aux1, aux2, aux3), strict=True)
    )
    return (*_gradients(wanted[:3], q, k, v), *others)


def _flex_gradients(
    do: Tensor | None, dlse: Tensor | None, o: Tensor, lse: Tensor, *arguments: Any
) -> Sequence[Tensor | None]:
    q, k, v, *options, wanted = arguments
    count = max((i + 1 for i, want in enumerate(wanted[4:]) if want), default=0)
    found: Sequence[Tensor | None] = [None] * len(wanted)
    if do is not None:
        found = flex_attention_backward(do, o, lse, q, k, v, *options, count, wanted)
    if dlse is None:
        return found
    # The scores' gradient is P (do·v - do·o). For a v of 0 and an o of (-1, 0, ...) that
    # is P dlse, which is what lse adds to it.
    do = dlse.to(o.dtype).unsqueeze(-1).expand(o.shape).contiguous()
    first = torch.arange(o.shape[-1], device=o.device) == 0
    o, v = torch.zeros_like(o) - first.to(o.dtype), torch.zeros_like(v)
    wanted = [want and i != 2 for i, want in enumerate(wanted)]
    more = flex_attention_backward(do, o, lse, q, k, v, *options, count, wanted)
    return [
        x if not want else y if x is None else x + y
        for want, x, y in zip(wanted, found, more, strict=True)
    ]


def _statistic(x: Tensor, scale: Tensor) -> Tensor:
    dims = (*x.shape[: x.ndim - scale.ndim], *[1] * scale.ndim)
    return x.new_empty(dims, dtype=wide_type(x))


@_custom_op
def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    return x.new_empty(x.shape), _statistic(x, scale), _statistic(x, scale)


@_custom_op
def layer_norm_backward(
    dy: Tensor,
    x: Tensor,
    scale: Tensor,
    mean: Tensor,
    inv_std: Tensor,
    wanted: Sequence[bool],
) -> tuple[Tensor, Tensor, Tensor]:
    dx, dscale, dbias = _gradients(wanted, x, scale, scale)
    return dx, dscale, dbias


@_custom_op
def rms_norm(x: Tensor, scale: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), _statistic(x, scale)


@_custom_op
def rms_norm_backward(
    dy: Tensor, x: Tensor, scale: Tensor, inv_std: Tensor, wanted: Sequence[bool]
) -> tuple[Tensor, Tensor]:
    dx, dscale = _gradients(wanted, x, scale)
    return dx, dscale


def _register_gradient(
    op: Any,
    backward: Any,
    differentiable: int,
    saved: Callable[..., tuple[Any, ...]],
    results: int = 1,
) -> None:
    """So many of the op's `results` depend on its first `differentiable` arguments.

    `backward` takes their gradients, then `saved(arguments, results)`, then `wanted`.
    """

    def save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        kept = saved(inputs, output)
        ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in kept))
        ctx.rest = [None if isinstance(x, Tensor) else x for x in kept]
        ctx.mark_non_differentiable(*output[results:])
        ctx.set_materialize_grads(False)

    def gradients(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        found: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
        if any(dy is not None for dy in given[:results]):
            pairs = zip(ctx.saved_tensors, ctx.rest, strict=True)
            kept = (other if x is None else x for x, other in pairs)
            wanted = ctx.needs_input_grad[:differentiable]
            for i, gradient in enumerate(backward(*given[:results], *kept, wanted)):
                found[i] = gradient if wanted[i] else None
        return tuple(found)

    op.register_autograd(gradients, setup_context=save)


_register_gradient(attention, attention_backward, 4, lambda a, r: (*r, *a))
_register_gradient(flex_attention, _flex_gradients, 8, lambda a, r: (*r, *a), 2)
_register_gradient(layer_norm, layer_norm_backward, 3, lambda a, r: (*a[:2], *r[1:]))
_register_gradient(rms_norm, rms_norm_backward, 2, lambda a, r: (*a[:2], *r[1:]))
