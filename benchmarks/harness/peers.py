"""The contenders that run a function or a module of PyTorch's."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

import sednn.torch
from benchmarks.harness.figures import OURS
from benchmarks.harness.workload import Peer, Tensors, Workload, widened

Function = Callable[..., Any]

SLOW_TO_COMPILE = "max-autotune"
MODEL_CONTENDERS = (SLOW_TO_COMPILE, OURS, "torch.compile", "reduce-overhead", "eager")


def compile_model(who: str, module: torch.nn.Module) -> Function:
    frozen = not module.training
    if who == "eager":
        return module  # type: ignore[no-any-return]
    special: dict[str, dict[str, object]] = {
        OURS: {"backend": sednn.torch.backend, "options": {"freeze": frozen}},
        "torch.compile": {"options": {"freezing": frozen}},
    }
    compiled: Function = torch.compile(module, **special.get(who, {"mode": who}))
    return compiled


def through_sednn(function: Function, **options: object) -> Function:
    compiled: Function = torch.compile(
        function, dynamic=False, backend=sednn.torch.backend, options=options
    )
    return compiled


def pytorch_forms(function: Function, freezing: bool = False) -> dict[str, Function]:
    """For replays. The harness captures them, as `reduce-overhead` would."""
    plain = {"freezing": freezing}
    tuned = plain | torch._inductor.list_mode_options("max-autotune-no-cudagraphs")
    return {
        "eager": function,
        "torch.compile": torch.compile(function, dynamic=False, options=plain),
        SLOW_TO_COMPILE: torch.compile(function, dynamic=False, options=tuned),
    }


def on_pytorch(function: Function, *arguments: object) -> dict[str, Peer]:
    forms = pytorch_forms(function).items()
    return {who: functools.partial(form, *arguments) for who, form in forms}


def passes(
    function: Function, t: Tensors, dy: torch.Tensor | None
) -> tuple[torch.Tensor, ...]:
    """The result, and with `dy` the gradient of every input that is a float."""
    if dy is None:
        return (function(*t.values()),)
    xs = [x.detach().requires_grad_(x.is_floating_point()) for x in t.values()]
    with torch.enable_grad():
        y = function(*xs)
    leaves = [x for x in xs if x.requires_grad]
    return y.detach(), *torch.autograd.grad(y, leaves, dy)


def numbered(results: Iterable[torch.Tensor]) -> Tensors:
    return {str(i): y for i, y in enumerate(results)}


def function_workload(
    function: Function,
    t: Tensors,
    *,
    training: bool = False,
    peers: Callable[[Function], Mapping[str, Function]] = pytorch_forms,
    with_dropout: Function | None = None,
    least_bytes: int = 0,
    exact: Function | None = None,
) -> Workload:
    """`function` of the tensors, through sednn's backend of `torch.compile`.

    `exact` gives the expected results from tensors in f32, if `function` cannot.
    """
    dy = torch.randn_like(function(*t.values())) if training else None

    def contenders(function: Function) -> dict[str, Peer]:
        forms = {**peers(function), OURS: through_sednn(function)}
        return {who: functools.partial(passes, f, t, dy) for who, f in forms.items()}

    checked = contenders(function)
    expected = passes(exact or function, widened(t), None if dy is None else dy.float())
    return Workload(
        graph=checked.pop(OURS),
        inputs={},
        expected=numbered(expected),
        peers=checked,
        with_dropout=contenders(with_dropout) if with_dropout else {},
        least_bytes=least_bytes,
    )
