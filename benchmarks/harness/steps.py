"""Measures one contender on a model, by the wall clock and in a process of its own."""

import dataclasses
import functools
import time
from collections.abc import Callable

import torch

from benchmarks.harness import checks, timing
from benchmarks.harness.device import release_memory, synchronize
from benchmarks.harness.figures import OURS, OUT_OF_TIME, Recorder
from benchmarks.harness.peers import Function, compile_model
from benchmarks.harness.workload import (
    CALLS_BEFORE_CHECK,
    Form,
    Instance,
    Model,
    NewShapes,
)

# The modes that record CUDA graphs would record one for each shape.
NEW_SHAPE_CONTENDERS = (OURS, "torch.compile", "eager")
# The others replay in memory that PyTorch does not count as allocated.
_COUNTED_MEMORY = (OURS, "torch.compile", "eager")


def _build(build: Callable[[Form], Instance], form: Form, training: bool) -> Instance:
    release_memory()
    torch.manual_seed(0)
    instance = build(form)
    instance.module.train(training)
    return instance


class _Step:
    """A forward pass, and in training a backward one."""

    def __init__(self, model: Model, form: Form, who: str) -> None:
        self._instance = _build(model.build, form, model.training)
        self._fewest = model.fewest_elements_alone
        self._call: Function = compile_model(who, self._instance.module)

    def __call__(self) -> torch.Tensor:
        module = self._instance.module
        if not module.training:
            return self._instance.forward(self._call)
        module.zero_grad()
        with torch.enable_grad():
            loss = self._instance.forward(self._call)
        loss.backward()
        return loss.detach()

    def results(self, calls: int) -> list[torch.Tensor]:
        """Of the last call: the output, each matrix's gradient, and all vectors' as one.

        Some vectors have a gradient of 0, so no relative error fits them alone.
        """
        for _ in range(calls):
            y = self()
        apart, together = [y], []
        for parameter in self._instance.module.parameters():
            if (gradient := parameter.grad) is None:
                continue
            if gradient.dim() > 1 and gradient.numel() >= self._fewest:
                apart.append(gradient)
            else:
                together.append(gradient.flatten())
        return [*apart, torch.cat(together)] if together else apart


def _checked_step(model: Model, who: str) -> tuple[_Step, dict[str, float]]:
    # A call in inference may add to a cache, so the references make as many.
    calls = 1 if model.training else CALLS_BEFORE_CHECK
    with torch.backends.cudnn.flags(enabled=True, benchmark=False):
        expected = _Step(model, "exact", "eager").results(calls)
    eager = _Step(model, "checked", "eager").results(calls)
    tolerance = checks.tolerance_beside(eager, expected)
    del eager
    step = _Step(model, "checked", who)
    seconds = timing.wall_microseconds(step) / 1e6
    error = checks.check(step.results(CALLS_BEFORE_CHECK - 1), expected, tolerance)
    return step, {"error": error, "tolerance": tolerance, "first_seconds": seconds}


def measure(model: Model, row: Recorder, who: str) -> None:
    with row.attempt(who):
        step, facts = _checked_step(model, who)
        if model.has_dropout:
            del step
            torch.compiler.reset()
            step = _Step(model, "timed", who)
            checks.check_finite(step.results(CALLS_BEFORE_CHECK))
        release_memory()
        if who in _COUNTED_MEMORY:
            facts["peak_bytes"] = timing.peak_bytes(step)
        row.timed(who, timing.time_bursts(step), **facts)


def measure_new_shapes(model: NewShapes, row: Recorder, who: str) -> None:
    """Gives the median call in `row`, and a compiler's total in a row of its own.

    A check would warm the compiler up, so the results are checked after they are timed.
    """
    total = dataclasses.replace(row, name=f"{row.name}_total")
    compiles = who != "eager"
    if compiles:
        total.absent(who, OUT_OF_TIME)
    with row.attempt(who):
        exact = _build(model.build, "exact", training=False)
        timed = _build(model.build, "timed", training=False)
        inputs = model.inputs()
        expected = [exact.forward(exact.module, x) for x in inputs]
        call = functools.partial(timed.forward, compile_model(who, timed.module))
        results, samples = [], []
        with timing.undisturbed():
            for x in inputs:
                began = time.perf_counter()
                results.append(call(x))
                synchronize()
                samples.append((time.perf_counter() - began) * 1e6)
        row.timed(who, samples, error=checks.check(results, expected))
        if compiles:
            total.timed(who, [sum(samples)])
    entry = row.figures.rows[row.name].contenders[who]
    if compiles and "absent" in entry:
        total.absent(who, entry["absent"])
