"""Norms. Their parameters and statistics have the input's rank, unlike sednn's."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from sednn.builder import Value
from sednn.errors import UnsupportedError
from sednn.frontend import enums, layouts
from sednn.frontend.datatypes import FLOATS, DataTypeLike, common_float
from sednn.frontend.description import Node
from sednn.frontend.errors import UsageError
from sednn.frontend.recorder import NOT_SET, Recorder
from sednn.frontend.tensors import Tensor
from sednn.frontend.translation import Translation, rule
from sednn.strides import Dims, inverse, permute

_OPS = {
    "layernorm": "layer_norm",
    "rmsnorm": "rms_norm",
    "adalayernorm": "adaptive_layer_norm",
    "instancenorm": "instance_norm",
    "batchnorm": "batch_norm",
}
_STATISTICS = ("MEAN", "INV_VARIANCE")
_RUNNING = ("NEXT_RUNNING_MEAN", "NEXT_RUNNING_VAR")

# None stands for a result that the node does not give.
Results = list[Tensor | None]


class NormNodes(Recorder):
    def layernorm(
        self,
        norm_forward_phase: enums.norm_forward_phase,
        input: Tensor,
        scale: Tensor,
        bias: Tensor | None,
        epsilon: Tensor,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Results:
        """Over the axes on which `scale` is not 1. Gives y, mean and inv_variance."""
        return self._norm(
            "layernorm",
            norm_forward_phase,
            input,
            scale,
            bias,
            epsilon,
            compute_data_type,
            name,
        )

    def adalayernorm(
        self,
        norm_forward_phase: enums.norm_forward_phase,
        input: Tensor,
        scale: Tensor,
        bias: Tensor | None = None,
        epsilon: Tensor | None = None,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Results:
        """As `layernorm`, but each sample may have its own `scale` and `bias`."""
        return self._norm(
            "adalayernorm",
            norm_forward_phase,
            input,
            scale,
            bias,
            epsilon,
            compute_data_type,
            name,
        )

    def rmsnorm(
        self,
        norm_forward_phase: enums.norm_forward_phase,
        input: Tensor,
        scale: Tensor,
        bias: Tensor | None = None,
        epsilon: Tensor | None = None,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Results:
        """As `layernorm` with a mean of 0. Gives y and inv_variance."""
        return self._norm(
            "rmsnorm",
            norm_forward_phase,
            input,
            scale,
            bias,
            epsilon,
            compute_data_type,
            name,
        )

    def instancenorm(
        self,
        norm_forward_phase: enums.norm_forward_phase,
        input: Tensor,
        scale: Tensor,
        bias: Tensor | None,
        epsilon: Tensor,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Results:
        """Over the spatial axes. Gives y, mean and inv_variance."""
        return self._norm(
            "instancenorm",
            norm_forward_phase,
            input,
            scale,
            bias,
            epsilon,
            compute_data_type,
            name,
        )

    def batchnorm(
        self,
        input: Tensor,
        scale: Tensor,
        bias: Tensor,
        in_running_mean: Tensor | None,
        in_running_var: Tensor | None,
        epsilon: Tensor,
        momentum: Tensor | None,
        peer_stats: Sequence[Tensor] = (),
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Results:
        """Gives y, mean, inv_variance, and the next running mean and variance."""
        _refuse_peers(peer_stats)
        running = {
            "running_mean": in_running_mean,
            "running_variance": in_running_var,
            "momentum": momentum,
        }
        runs = None not in running.values()
        if not runs and (in_running_mean or in_running_var):
            raise UsageError("in_running_mean, in_running_var and momentum go together")
        inputs = {"X": input, "scale": scale, "bias": bias, "epsilon": epsilon}
        outputs = ["Y", *_STATISTICS, *(_RUNNING if runs else ())]
        results = self._add(
            "batchnorm",
            name,
            compute_data_type,
            inputs,
            outputs,
            running if runs else None,
        )
        return _padded(results, 5)

    def batchnorm_inference(
        self,
        input: Tensor,
        mean: Tensor,
        inv_variance: Tensor,
        scale: Tensor,
        bias: Tensor,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        """(input - mean) inv_variance scale + bias."""
        inputs = {
            "X": input,
            "scale": scale,
            "bias": bias,
            "MEAN": mean,
            "INV_VARIANCE": inv_variance,
        }
        return self._add("batchnorm_inference", name, compute_data_type, inputs, ["Y"])[
            0
        ]

    def genstats(
        self, input: Tensor, compute_data_type: DataTypeLike = NOT_SET, name: str = ""
    ) -> list[Tensor]:
        """Each channel's sum, and its sum of squares."""
        sums = self._add(
            "genstats", name, compute_data_type, {"X": input}, ["sum", "sq_sum"]
        )
        return [
            t.set_name("_".join(t.get_name().rsplit("::", 1)) + "_output") for t in sums
        ]

    def layernorm_backward(
        self,
        grad: Tensor,
        input: Tensor,
        scale: Tensor,
        mean: Tensor,
        inv_variance: Tensor,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> list[Tensor]:
        """Gives dx, dscale and dbias, as do the other gradients of norms."""
        return self._gradients(
            "layernorm", grad, input, scale, mean, inv_variance, compute_data_type, name
        )

    def adalayernorm_backward(
        self,
        grad: Tensor,
        input: Tensor,
        scale: Tensor,
        mean: Tensor,
        inv_variance: Tensor,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> list[Tensor]:
        return self._gradients(
            "adalayernorm",
            grad,
            input,
            scale,
            mean,
            inv_variance,
            compute_data_type,
            name,
        )

    def instancenorm_backward(
        self,
        grad: Tensor,
        input: Tensor,
        scale: Tensor,
        mean: Tensor | None = None,
        inv_variance: Tensor | None = None,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> list[Tensor]:
        if mean is None or inv_variance is None:
            raise UsageError(
                "mean and inv_variance are needed, since no epsilon is known"
            )
        return self._gradients(
            "instancenorm",
            grad,
            input,
            scale,
            mean,
            inv_variance,
            compute_data_type,
            name,
        )

    def batchnorm_backward(
        self,
        grad: Tensor,
        input: Tensor,
        scale: Tensor,
        mean: Tensor,
        inv_variance: Tensor,
        peer_stats: Sequence[Tensor] = (),
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> list[Tensor]:
        _refuse_peers(peer_stats)
        return self._gradients(
            "batchnorm", grad, input, scale, mean, inv_variance, compute_data_type, name
        )

    def rmsnorm_backward(
        self,
        grad: Tensor,
        input: Tensor,
        scale: Tensor,
        inv_variance: Tensor,
        has_dbias: bool,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Results:
        inputs = {"DY": grad, "X": input, "scale": scale, "INV_VARIANCE": inv_variance}
        outputs = ["DX", "Dscale", "Dbias"][: 3 if has_dbias else 2]
        return _padded(
            self._add("rmsnorm_backward", name, compute_data_type, inputs, outputs), 3
        )

    def _norm(
        self,
        kind: str,
        phase: enums.norm_forward_phase,
        x: Tensor,
        scale: Tensor,
        bias: Tensor | None,
        epsilon: Tensor | None,
        compute_data_type: DataTypeLike,
        name: str,
    ) -> Results:
        phase = enums.norm_forward_phase(phase)
        if phase is phase.NOT_SET or epsilon is None:
            raise UsageError(f"{kind} needs a norm_forward_phase and an epsilon")
        statistics = _STATISTICS[kind == "rmsnorm" :]
        outputs = ["Y", *(statistics if phase is phase.TRAINING else ())]
        inputs = {"X": x, "scale": scale, "epsilon": epsilon}
        results = self._add(
            kind, name, compute_data_type, inputs, outputs, {"bias": bias}
        )
        return _padded(results, 1 + len(statistics))

    def _gradients(
        self,
        kind: str,
        dy: Tensor,
        x: Tensor,
        scale: Tensor,
        mean: Tensor,
        inv_variance: Tensor,
        compute_data_type: DataTypeLike,
        name: str,
    ) -> list[Tensor]:
        inputs = {
            "DY": dy,
            "X": x,
            "scale": scale,
            "MEAN": mean,
            "INV_VARIANCE": inv_variance,
        }
        return self._add(
            f"{kind}_backward",
            name,
            compute_data_type,
            inputs,
            ["DX", "DSCALE", "DBIAS"],
        )


def _padded(results: Sequence[Tensor], count: int) -> Results:
    return [*results, *[None] * (count - len(results))]


def _refuse_peers(peer_stats: Sequence[Tensor]) -> None:
    if len(peer_stats) > 1:
        raise UnsupportedError(
            "peer_stats are buffers of cuDNN's own exchange; for a group, use "
            "sednn's group_batch_norm"
        )


@dataclasses.dataclass(frozen=True)
class _Form:
    """How a node's tensors look to sednn's op."""

    order: Dims  # Of the input's axes.
    parameters: Dims
    statistics: Dims
    node_statistics: Dims  # As the node gives them.

    @staticmethod
    def of(kind: str, x: Dims, scale: Dims) -> _Form:
        axes = tuple(range(len(x)))
        if len(x) < 2:
            raise UsageError(f"the input needs two axes or more, got {list(x)}")
        spatial = (1,) * (len(x) - 2)
        if kind.startswith("batchnorm"):
            return _Form(axes, x[1:2], x[1:2], (1, x[1], *spatial))
        if kind.startswith("instancenorm"):
            return _Form(axes, x[1:2], x[:2], x[:2] + spatial)
        scale = (1,) * (len(x) - len(scale)) + scale
        if len(scale) != len(x) or any(scale[a] not in (1, x[a]) for a in axes):
            raise UsageError(
                f"scale {list(scale)} must broadcast to the input {list(x)}"
            )
        if kind.startswith("adalayernorm"):
            kept = tuple(x[a] if a == 0 or scale[a] == 1 else 1 for a in axes)
            return _Form(axes, scale, kept, kept)
        first = next((a for a in axes if scale[a] != 1), axes[-1])
        normalized = tuple(a for a in axes[first:] if scale[a] == x[a])
        order = tuple(a for a in axes if a not in normalized) + normalized
        kept = tuple(1 if a in normalized else x[a] for a in axes)
        return _Form(order, permute(x, normalized), permute(kept, order), kept)


def _operand(t: Translation, node: Node, role: str, dims: Dims) -> Value:
    value = t.value(node.inputs[role])
    if math.prod(value.dims) != math.prod(dims):
        raise UsageError(
            f"{role} needs {math.prod(dims)} elements, got {list(value.dims)}"
        )
    return t.convert(
        t.reshape(value, *dims), value.dtype if value.dtype in FLOATS else "f32"
    )


def _data(t: Translation, node: Node, *roles: str) -> tuple[_Form, list[Value]]:
    """The node's form, and its inputs of the input's dims, in one type and that form."""
    values = [t.value(node.inputs[role]) for role in roles]
    dtype = t.float_type(node, t.dtype(node.output), *(x.dtype for x in values))
    form = _Form.of(node.kind, values[-1].dims, t.value(node.inputs["scale"]).dims)
    return form, [t.transpose(t.convert(x, dtype), *form.order) for x in values]


@rule(*_OPS)
def _forward(t: Translation, node: Node) -> None:
    form, (x,) = _data(t, node, "X")
    options = {
        role: _operand(t, node, role, form.parameters)
        for role in ("scale", "bias", "running_mean", "running_variance")
        if role in node.inputs
    }
    operands = [x, options.pop("scale")]
    if node.kind != "rmsnorm":
        if "bias" not in options:
            options["bias"] = t.b.constant(
                value=0, type=operands[1].dtype, dims=form.parameters
            )
        operands.append(options.pop("bias"))
    for role in ("epsilon", "momentum"):
        if role in node.inputs:
            options[role] = t.number(node.inputs[role], common_float(x.dtype, "f32"))
    y, *statistics = t.b.apply(_OPS[node.kind], *operands, **options).results
    like_x = t.layout_of(node.inputs["X"])
    t.define(node.output, t.transpose(y, *inverse(form.order)), like_x)
    layout = (
        layouts.channels_last if node.kind in ("batchnorm", "instancenorm") else like_x
    )
    for spec, value in zip(list(node.outputs.values())[1:], statistics, strict=False):
        t.define(spec, value, layout, form.node_statistics)


@rule(*(f"{kind}_backward" for kind in _OPS))
def _backward(t: Translation, node: Node) -> None:
    form, (dy, x) = _data(t, node, "DY", "X")
    dx_spec, *parameter_specs = node.outputs.values()
    # The parameters' gradients get the type of the scale.
    scale = _operand(t, node, "scale", form.parameters)
    scale = t.convert(scale, common_float(scale.dtype, *map(t.dtype, parameter_specs)))
    statistics = [
        _operand(t, node, r, form.statistics) for r in _STATISTICS if r in node.inputs
    ]
    op = _OPS[node.kind.removesuffix("_backward")] + "_backward"
    dx, *gradients = t.b.apply(op, dy, x, scale, *statistics).results
    layout = layouts.row_major if node.kind.startswith("ada") else layouts.channels_last
    t.define(dx_spec, t.transpose(dx, *inverse(form.order)), layout)
    for spec, value in zip(parameter_specs, gradients, strict=False):
        t.define(spec, value, layout, t.shape(node.inputs["scale"]).dim)


@rule("batchnorm_inference")
def _inference(t: Translation, node: Node) -> None:
    form, (x,) = _data(t, node, "X")
    rest = (
        _operand(t, node, r, form.parameters) for r in ("scale", "bias", *_STATISTICS)
    )
    t.define(
        node.output,
        t.b.apply("batch_norm_apply", x, *rest),
        t.layout_of(node.inputs["X"]),
    )


@rule("genstats")
def _genstats(t: Translation, node: Node) -> None:
    x = t.value(node.inputs["X"])
    sums = t.b.genstats(t.convert(x, t.float_type(node, x.dtype))).results
    dims = _Form.of("batchnorm", x.dims, ()).node_statistics
    for spec, value in zip(node.outputs.values(), sums, strict=True):
        t.define(spec, value, layouts.channels_last, dims)
