"""Compares a contender's results with PyTorch's in f32."""

from collections.abc import Iterable

import torch

from benchmarks.harness.figures import WrongResult

TOLERANCE = 3e-2  # Relative L2 error of bf16, through a whole model.


def relative_error(got: Iterable[torch.Tensor], want: Iterable[torch.Tensor]) -> float:
    """In L2, of the worst tensor. NaN if any is."""
    errors = []
    for x, y in zip(got, want, strict=True):
        if x.shape != y.shape:
            raise WrongResult(f"a result is {list(x.shape)}, not {list(y.shape)}")
        errors.append((x.float() - y).norm() / y.norm())
    return float(torch.stack(errors).max())


def check(
    got: Iterable[torch.Tensor],
    want: Iterable[torch.Tensor],
    tolerance: float = TOLERANCE,
) -> float:
    """Gives the error, or raises if it is too large."""
    error = relative_error(got, want)
    if not error < tolerance:
        raise WrongResult(f"relative error {error:.2g}, above {tolerance:.2g}")
    return error


def check_finite(got: Iterable[torch.Tensor]) -> None:
    """All that can be asked of results under dropout, whose masks differ."""
    if not all(x.isfinite().all() for x in got):
        raise WrongResult("a result with dropout is not finite")


def tolerance_beside(
    eager: Iterable[torch.Tensor], want: Iterable[torch.Tensor]
) -> float:
    """Flipped ReLUs and routes magnify rounding, so the bound follows PyTorch's own error."""
    tolerance = max(1.5 * relative_error(eager, want), TOLERANCE)
    if not tolerance < 1:
        raise RuntimeError("eager PyTorch is so far off that zeros would pass")
    return tolerance
