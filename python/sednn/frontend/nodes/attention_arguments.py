"""Records an attention node from its method's arguments, in their several spellings."""

from __future__ import annotations

import copy
import dataclasses
import functools
import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sednn.errors import UnsupportedError
from sednn.frontend import layouts
from sednn.frontend.description import Node, Shape
from sednn.frontend.enums import data_type, diagonal_alignment
from sednn.frontend.errors import UsageError
from sednn.frontend.nodes import attention_rules  # noqa: F401 (It registers them.)
from sednn.frontend.recorder import Recorder
from sednn.frontend.tensors import Tensor, spec_of
from sednn.strides import Dims

Arguments = Mapping[str, Any]

# Each argument's role, which is sednn's name for that operand or result.
_REQUIRED = {"q": "q", "k": "k", "v": "v", "o": "o", "dO": "do", "stats": "lse"}
_OPTIONAL = {
    "bias": "bias",
    "block_mask": "block_mask",
    "sink_token": "sink",
    "seq_len_q": "q_lengths",
    "seq_len_kv": "kv_lengths",
    "paged_attention_k_table": "k_pages",
    "paged_attention_v_table": "v_pages",
}
_WRITTEN = {
    "rng_dump": "rng_dump",
    "score_max": "max",
    "score_sum_exp": "sum",
    "dBias": "dbias",
    "dSink_token": "dsink",
}
# The other tensors of this node are the same values, quantized along another axis.
_OF_MXFP8_BACKWARD = {
    **{name: name for name in ("q", "k", "v", "descale_q", "descale_k", "descale_v")},
    "o_f16": "o",
    "dO_f16": "do",
    "stats": "lse",
}
_RESULT_NAMES = {
    "o": "O",
    "lse": "Stats",
    "amax_s": "Amax_S",
    "amax_o": "Amax_O",
    **{f"d{x}": f"d{x.upper()}" for x in "qkv"},
    **{f"amax_d{x}": f"Amax_d{x.upper()}" for x in "qkvp"},
}


def record(kind: str, arguments: Arguments, results: Sequence[str]) -> list[Any]:
    graph: Recorder = arguments["self"]
    given = {name: value for name, value in arguments.items() if value is not None}
    _check_pairs(given)
    roles = _REQUIRED | {name: name.lower() for name in arguments if "scale_" in name}
    roles = _OF_MXFP8_BACKWARD if kind == "sdpa_mxfp8_backward" else roles
    inputs = {
        role: arguments[name] for name, role in roles.items() if name in arguments
    }
    inputs |= {role: given[name] for name, role in _OPTIONAL.items() if name in given}
    options = _band(given) | {"alibi": bool(given.get("use_alibi_mask"))}
    _add_scale(given.get("attn_scale", 1), inputs, options)
    if "dropout" in given:
        _add_dropout(given["dropout"], inputs, options)
    written = {
        r: spec_of(given[name], name) for name, r in _WRITTEN.items() if name in given
    }
    if "rng_dump" in written and "seed" not in inputs:
        raise UsageError("rng_dump needs dropout with a seed and an offset")

    wanted = [role for role in results if role != "lse" or _wants_stats(given)]
    made = graph._add(
        kind,
        arguments["name"],
        arguments["compute_data_type"],
        inputs,
        wanted,
        options=options,
        deterministic=bool(given.get("use_deterministic_algorithm")),
        q_tokens=_count(given, "max_total_seq_len_q"),
        kv_tokens=_count(given, "max_total_seq_len_kv"),
        paged_keys=_count(given, "paged_attention_max_seq_len_kv"),
    )
    node = graph._description.nodes[-1]
    for role, spec in node.outputs.items():
        spec.name = f"{node.name}::{_RESULT_NAMES[role]}"
        if role == "lse" or role.startswith("amax"):
            spec.data_type = data_type.FLOAT
    node.outputs |= written
    for name in ("score_mod", "fn", "score_mod_bprop"):
        if name in given:
            graph._callbacks.append(functools.partial(_trace, graph, node, given[name]))
    by_role = dict(zip(wanted, made, strict=True))
    return [by_role.get(role) for role in results]


def _check_pairs(given: Arguments) -> None:
    has_mod = "score_mod" in given or "fn" in given
    lengths = ("seq_len_q" in given) + ("seq_len_kv" in given)
    if given.get("use_padding_mask"):
        if lengths < 2:
            raise UsageError("use_padding_mask needs seq_len_q and seq_len_kv")
    elif lengths and not has_mod:
        raise UsageError("seq_len_q and seq_len_kv need use_padding_mask")
    for gradient, operand in (("dBias", "bias"), ("dSink_token", "sink_token")):
        if gradient in given and operand not in given:
            raise UsageError(f"{gradient} needs {operand}")
    if "score_mod_bprop" in given and not has_mod:
        raise UnsupportedError(
            "score_mod_bprop needs score_mod, whose derivative it is"
        )


def _wants_stats(given: Arguments) -> bool:
    if ("generate_stats" in given) == ("is_inference" in given):
        raise UsageError("give one of generate_stats and is_inference")
    return bool(given.get("generate_stats", not given.get("is_inference")))


def _count(given: Arguments, *spellings: str) -> int | None:
    names = [name for name in spellings if name in given]
    if len(names) > 1:
        raise UsageError(f"give {names[0]} or {names[1]}, not both")
    return operator.index(given[names[0]]) if names else None


def _band(given: Arguments) -> dict[str, Any]:
    left = _count(
        given,
        "sliding_window_length",
        "sliding_window",
        "diagonal_band_left_bound",
        "left_bound",
    )
    right = _count(given, "diagonal_band_right_bound", "right_bound")
    alignment = diagonal_alignment(given.get("diagonal_alignment", 0))
    bottom_right = alignment is diagonal_alignment.BOTTOM_RIGHT
    flags = [
        f for f in ("use_causal_mask", "use_causal_mask_bottom_right") if given.get(f)
    ]
    if len(flags) + bool(right) > 1:
        raise UsageError(f"{flags[0]} excludes another causal mask or right bound")
    if flags:
        right, bottom_right = 0, flags[0].endswith("bottom_right")
    has_band = left is not None or right is not None
    return {
        "window": left,
        "lookahead": right,
        "bottom_right": bottom_right and has_band,
    }


def _add_scale(scale: Any, inputs: dict[str, Any], options: dict[str, Any]) -> None:
    if isinstance(scale, numbers.Real):
        options["scale"] = float(scale)
    else:
        inputs["scale"] = scale


def _add_dropout(
    dropout: Sequence[Any], inputs: dict[str, Any], options: dict[str, Any]
) -> None:
    if len(dropout) == 3 and isinstance(dropout[0], numbers.Real):
        options |= {"dropout": float(dropout[0]), "generator": "philox16"}
        inputs["seed"], inputs["offset"] = dropout[1:]
    elif len(dropout) in (2, 3) and isinstance(dropout[0], Tensor):
        inputs["keep"], inputs["boost"] = dropout[:2]
    else:
        raise UsageError("dropout must be (probability, seed, offset) or (mask, scale)")


def _score_dims(node: Node) -> Dims:
    """Empty if they are not known before `validate`."""
    q, k = node.inputs["q"].dim, node.inputs["k"].dim
    if len(q) != 4 or len(k) != 4:
        return ()
    table = node.inputs.get("k_pages")
    pages = table.dim[2] if table and len(table.dim) == 4 else 1
    return (*q[:3], (table and node.attributes["paged_keys"]) or pages * k[2])


def _trace(
    graph: Recorder, node: Node, callback: Callable[[Any, Tensor], Tensor]
) -> None:
    inner = copy.copy(graph)
    inner._description = dataclasses.replace(graph._description, nodes=[])
    inner._callbacks = []
    (score,) = inner._add("score", node.name, data_type.NOT_SET, {}, ["S"])
    dims = _score_dims(node)
    score._spec.inferred = Shape(data_type.FLOAT, dims, layouts.row_major(dims))
    result = {"IN_0": callback(inner, score)}
    inner._add(
        "pointwise",
        node.name,
        data_type.FLOAT,
        result,
        ["result"],
        op="identity",
        options={},
    )
    node.body += inner._description.nodes
