"""Translates attention. A node's roles have the names of sednn's operands and results."""

from __future__ import annotations

from typing import Any

from sednn.builder import Value
from sednn.errors import UnsupportedError
from sednn.frontend import layouts, ragged
from sednn.frontend.datatypes import FP8, HALVES
from sednn.frontend.description import Node, Spec
from sednn.frontend.errors import UsageError
from sednn.frontend.nodes import score_mod
from sednn.frontend.nodes.block_scales import dequantize
from sednn.frontend.translation import Storage, Translation, rule
from sednn.strides import Dims

_PER_QUERY = ("q", "o", "do", "lse", "dq", "max", "sum")
_PER_KEY = ("k", "v", "dk", "dv")
_MX_BLOCK = 32
_MASK_BLOCK = 128


@rule(
    "sdpa",
    "sdpa_fp8",
    "sdpa_mxfp8",
    "sdpa_backward",
    "sdpa_fp8_backward",
    "sdpa_mxfp8_backward",
)
def _attention(t: Translation, node: Node) -> None:
    _Attention(t, node).translate()


class _Attention:
    def __init__(self, t: Translation, node: Node) -> None:
        self._t, self._node = t, node
        self._inputs = node.inputs
        self._is_backward = node.kind.endswith("backward")
        self._is_mx = "mxfp8" in node.kind
        self._options: dict[str, Any] = dict(node.attributes["options"])
        self._dims = self._row_dims()
        self._queries = self._side(_PER_QUERY, "q")
        self._keys = self._side(_PER_KEY, "kv")
        self._faulty = ragged.any_fault(t, (self._queries, self._keys))
        self._add_storage()
        keys = self._options.get("max_keys") or self._unpaged_keys()
        self._scores = (*self._dims["q"][:3], keys)

    def translate(self) -> None:
        self._add_score_options()
        self._add_dropout()
        roles = ("do", "q", "k", "v", "o") if self._is_backward else ("q", "k", "v")
        operands = self._typed({role: self._read(role) for role in roles})
        if self._is_backward:
            lse = self._read("lse")
            operands.append(self._t.reshape(lse, *lse.dims[:3]))
        op = "attention_backward" if self._is_backward else "attention"
        values = self._t.b.apply(op, *operands, **self._options).results
        results = dict(
            zip(self._result_names(operands[1].dtype in FP8), values, strict=True)
        )
        for role, spec in self._node.outputs.items():
            self._write(role, spec, results)

    def _row_dims(self) -> dict[str, Dims]:
        """Of each tensor that has rows, as the script sees it."""
        dims = {
            r: self._inputs[r].dim or self._t.value(self._inputs[r]).dims for r in "qkv"
        }
        if any(len(d) != 4 for d in dims.values()):
            raise UsageError("q, k and v must be [batch, heads, length, head size]")
        dims |= {f"d{role}": dims[role] for role in "qkv"}
        dims |= dict.fromkeys(("o", "do"), (*dims["q"][:3], dims["v"][3]))
        return dims | dict.fromkeys(("lse", "max", "sum"), (*dims["q"][:3], 1))

    def _is_paged(self, role: str) -> bool:
        return f"{role}_pages" in self._inputs

    def _side(self, roles: tuple[str, ...], name: str) -> ragged.Side:
        t, specs = self._t, self._inputs | self._node.outputs
        lengths = self._inputs.get(f"{name}_lengths")
        tensors = [
            (specs[role], specs[role].dim or self._dims[role])
            for role in roles
            if role in specs and not self._is_paged(role)
        ]
        return ragged.Side(t, tensors, lengths, self._node.attributes[f"{name}_tokens"])

    def _add_storage(self) -> None:
        t, options = self._t, self._options
        for side, name, longest in (
            (self._queries, "q", "max_queries"),
            (self._keys, "kv", "max_keys"),
        ):
            options[f"{name}_lengths"] = side.lengths
            if side.packed:
                options[f"{name}_offsets"] = side.packed.offsets
                options[longest] = side.packed.longest
        capacities = []
        for role in filter(self._is_paged, "kv"):
            spec = self._inputs[f"{role}_pages"]
            if spec.ragged_offset:
                rows = ragged.Rows(t, spec, spec.dim, None)
                table = rows.unpack(rows.read())
            else:
                table = t.value(spec)
            table = options[f"{role}_pages"] = t.reshape(table, table.dims[0], -1)
            capacities.append(table.dims[1] * self._dims[role][2])
        if len(capacities) == 2:
            per_score = (self._inputs.get("bias"), self._node.outputs.get("rng_dump"))
            given = (s.dim[-1] for s in per_score if s and s.dim and s.dim[-1] > 1)
            options["max_keys"] = self._node.attributes["paged_keys"] or next(
                given, min(capacities)
            )

    def _unpaged_keys(self) -> int:
        return self._dims["v" if self._is_paged("k") else "k"][2]

    def _add_score_options(self) -> None:
        t, inputs, options = self._t, self._inputs, self._options
        if "scale" in inputs:
            options["scale"] = t.number(inputs["scale"])
        if "bias" in inputs:
            options["bias"] = t.value(inputs["bias"])
        if "sink" in inputs:
            options["sink"] = t.reshape(t.value(inputs["sink"]), -1)
        if "block_mask" in inputs:
            options["block_mask"] = self._block_mask(inputs["block_mask"])
        if self._node.body:
            options |= score_mod.translate(t, self._node.body, self._scores)
        if not self._is_mx:
            options |= {r: t.number(s) for r, s in inputs.items() if "scale_" in r}

    def _block_mask(self, spec: Spec) -> Value:
        """Its bytes hold a bit for each block of keys."""
        if (
            len(spec.dim) != 4
            or len(spec.stride) != 4
            or (spec.stride[3] != 1 and spec.dim[3] != 1)
        ):
            raise UnsupportedError("block_mask needs 4 dims, and a last stride of 1")
        strides = (*(8 * stride for stride in spec.stride[:3]), 1)
        self._t.note(spec, "u8", spec.dim, spec.stride)
        bits = self._t.read(
            spec, Storage("b1", (*spec.dim[:3], 8 * spec.dim[3]), strides)
        )
        return self._t.b.slice(
            bits, end=[*spec.dim[:3], -(-self._scores[3] // _MASK_BLOCK)]
        )

    def _add_dropout(self) -> None:
        t, inputs = self._t, self._inputs
        if "seed" in inputs:
            halves = (
                t.reshape(t.number(inputs[r], "i64"), 1) for r in ("seed", "offset")
            )
            self._options["state"] = t.b.concatenate(*halves, axis=0)
            # Files of release 0.1 name no generator, and keep their masks.
            self._options.setdefault("generator", "philox")
        if "keep" in inputs:
            keep = t.convert(t.value(inputs["keep"]), "f32")
            self._options["keep"] = keep * t.number(inputs["boost"])

    def _read(self, role: str) -> Value:
        spec = self._inputs[role]
        if self._is_paged(role):
            return self._t.value(spec)
        side = self._keys if role in _PER_KEY else self._queries
        value = side.read(spec)
        if not self._is_mx or role not in ("q", "k", "v"):
            return value
        if side.packed:
            raise UnsupportedError("block-scaled tensors cannot be ragged")
        along_keys = role == "v" and not self._is_backward
        block = [_MX_BLOCK, 1] if along_keys else [1, _MX_BLOCK]
        # bf16 holds every FP8 number times a power of two.
        return dequantize(
            self._t, value, self._inputs[f"descale_{role}"], block, "bf16"
        )

    def _typed(self, operands: dict[str, Value]) -> list[Value]:
        """In types that the op takes, and that lose nothing of its results."""
        t, outputs = self._t, self._node.outputs
        wanted = [
            t.dtype(outputs[r], operands["q"].dtype)
            for r in ("o", "dq", "dk", "dv")
            if r in outputs
        ]
        if operands["q"].dtype in FP8:
            is_given = len(set(wanted)) == 1 and wanted[0] in FP8 | HALVES
            self._options["type"] = wanted[0] if is_given else "f32"
            return list(operands.values())
        dtypes = [x.dtype for x in operands.values()]
        # A virtual FLOAT result is no reason to leave the tensor cores' types.
        real = [
            d
            for d, s in zip(wanted, outputs.values(), strict=False)
            if not s.is_virtual
        ]
        dtype = t.float_type(self._node, *dtypes, *([] if self._is_mx else real))
        return [t.convert(x, dtype) for x in operands.values()]

    def _result_names(self, is_fp8: bool) -> list[str]:
        if self._is_backward:
            names = [
                "dq",
                "dk",
                "dv",
                *(f"d{r}" for r in ("bias", "sink") if r in self._inputs),
            ]
            return names + ["amax_dq", "amax_dk", "amax_dv", "amax_dp"] * is_fp8
        drawn = ["next_state", "keep"] * ("state" in self._options)
        return ["o", "lse", *["amax_s", "amax_o"] * is_fp8, *drawn, "max", "sum"]

    def _write(self, role: str, spec: Spec, results: dict[str, Value]) -> None:
        t = self._t
        if role == "rng_dump":
            value = t.b.random_bernoulli(
                self._options["state"],
                probability=1 - self._options["dropout"],
                dims=self._scores,
                generator=self._options["generator"],
            )
        elif self._is_mx and role.startswith("amax_"):
            value = t.b.reduce_amax(results[role.removeprefix("amax_")], axes=range(4))
        else:
            value = results[role]
        if role in self._dims:
            side = self._keys if role in _PER_KEY else self._queries
            side.write(
                spec,
                t.reshape(value, *(*value.dims, 1)[:4]),
                layouts.row_major,
                self._faulty,
            )
        else:
            dims = {"dsink": (1, -1, 1, 1)}.get(role, value.dims or (1, 1, 1, 1))
            if role != "rng_dump":
                value = ragged.spoiled(value, self._faulty)
            t.define(spec, t.reshape(value, *dims), layouts.row_major)
