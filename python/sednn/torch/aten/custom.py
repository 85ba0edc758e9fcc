"""`torch.ops.sednn`. Each op is sednn's own, with the same names for its arguments."""

from typing import Any

import torch

from sednn.builder import Value
from sednn.torch import biases, custom_ops, layouts
from sednn.torch.dynamo.nodes import tensors_of
from sednn.torch.dynamo.translator import Translator, translates


def _whole(op: str) -> None:
    overload = getattr(torch.ops.sednn, op).default
    names = [argument.name for argument in overload._schema.arguments]

    @translates(overload)
    def rule(t: Translator, *arguments: Any) -> list[Value]:
        given = dict(zip(names, arguments, strict=True))
        wanted = given.pop("wanted", ())
        if given.get("bias") is not None and "attention" in op:
            (bias,) = tensors_of(t.node.args[names.index("bias")])
            repeats = layouts.repeated_axes(bias)
            given = biases.adjusted(t, given, repeats, t.device.type == "cuda")
        results = custom_ops.add_op(t, op, given)
        return [
            results[i] if not wanted or wanted[i] else t.full([0], 0, "f32")
            for i in range(len(overload._schema.returns))
        ]


for _name in ("attention", "flex_attention", "layer_norm", "rms_norm"):
    _whole(_name)
    _whole(f"{_name}_backward")
