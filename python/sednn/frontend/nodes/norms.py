"""Norms."""

from collections.abc import Sequence

from sednn import _native
from sednn._native import Tensor
from sednn.frontend.nodes.forms import method
from sednn.frontend.recorder import NOT_SET, DataTypeLike, Recorder, Results


def _norm(
    kind: str,
    self: Recorder,
    norm_forward_phase: _native.norm_forward_phase,
    input: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    epsilon: Tensor | None = None,
    compute_data_type: DataTypeLike = NOT_SET,
    name: str = "",
) -> Results:
    """Gives y, mean (but not `rmsnorm`) and inv_variance. `epsilon` is needed.

    `instancenorm` is over the spatial axes, and the others over those on which `scale`
    is not 1. In `adalayernorm` each sample may have its own `scale` and `bias`.
    """
    return self._add(kind, locals())


def _gradients(
    kind: str,
    self: Recorder,
    grad: Tensor,
    input: Tensor,
    scale: Tensor,
    mean: Tensor | None = None,
    inv_variance: Tensor | None = None,
    compute_data_type: DataTypeLike = NOT_SET,
    name: str = "",
) -> Results:
    """Gives dx, dscale and dbias. `mean` and `inv_variance` are needed."""
    return self._add(kind, locals())


class NormNodes(Recorder):
    layernorm = method(_norm, "layernorm")
    instancenorm = method(_norm, "instancenorm")
    adalayernorm = method(_norm, "adalayernorm")
    rmsnorm = method(_norm, "rmsnorm")
    layernorm_backward = method(_gradients, "layernorm_backward")
    adalayernorm_backward = method(_gradients, "adalayernorm_backward")
    instancenorm_backward = method(_gradients, "instancenorm_backward")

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
        return self._add("batchnorm", locals())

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
        return self._one("batchnorm_inference", locals())

    def genstats(
        self, input: Tensor, compute_data_type: DataTypeLike = NOT_SET, name: str = ""
    ) -> Results:
        """Each channel's sum, and its sum of squares."""
        return self._add("genstats", locals())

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
    ) -> Results:
        return self._add("batchnorm_backward", locals())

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
        return self._add("rmsnorm_backward", locals())
