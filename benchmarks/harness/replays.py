"""Measures a `Workload`: all contenders in one process, as replays of CUDA graphs."""

import dataclasses
import functools
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy
import torch

from benchmarks.harness import checks, timing
from benchmarks.harness.device import device, on_gpu, release_memory
from benchmarks.harness.figures import NOT_RUN, OURS, OUT_OF_TIME, Recorder
from benchmarks.harness.peers import SLOW_TO_COMPILE
from benchmarks.harness.recorded import Recorded
from benchmarks.harness.workload import Peer, Workload, bytes_of
from sednn.options import Tuning

FRONTEND = "cudnn-frontend"


@dataclasses.dataclass
class _Checked:
    replay: Callable[[], object]
    kept: object  # A replay holds only the addresses of what it uses.
    facts: dict[str, Any]


def _check_call(workload: Workload, who: str, peer: Peer) -> _Checked:
    replay, results = timing.capture(peer)
    error = checks.check(results, workload.expected.values(), workload.tolerance)
    if workload.with_dropout:
        peer = workload.with_dropout[who]
        replay, results = timing.capture(peer)
        checks.check_finite(results)
    facts = {"error": error}
    if who != FRONTEND:  # It allocates its outputs and workspace before the call.
        before = timing.allocated_bytes()
        facts["peak_bytes"] = timing.peak_bytes(peer) - before
    return _Checked(replay, (peer, results), facts)


def _check_graph(
    workload: Workload, graph: str, engines: Sequence[str] = ()
) -> _Checked:
    outputs = {
        name: workload.inputs[name].fill_(torch.nan)
        if name in workload.inputs
        else torch.full(x.shape, torch.nan, device=device()).to(workload.dtype)
        for name, x in workload.expected.items()
    }

    def run(text: str, tuning: Tuning) -> Recorded:
        recorded = Recorded(
            text,
            {**workload.inputs, **outputs},
            tuning=tuning,
            allow_tf32=workload.allow_tf32,
            engines=engines,
        )
        recorded()
        return recorded

    timed = workload.graph_with_dropout
    ours = run(graph, "off" if timed else workload.tuning)
    expected = workload.expected.values()
    error = checks.check(outputs.values(), expected, workload.tolerance)
    if timed:
        for x in outputs.values():
            x.fill_(torch.nan)
        ours = run(timed, workload.tuning)
        checks.check_finite(outputs.values())
    facts = {
        "error": error,
        "peak_bytes": ours.executable.workspace_size + bytes_of(*outputs.values()),
        "pieces": ours.executable.explain().splitlines(),
    }
    return _Checked(ours, outputs, facts)


def _contenders(workload: Workload) -> dict[str, Callable[[], _Checked]]:
    """Each builds and checks one contender. JAX is not among them: it has no replay."""
    calls = dict(workload.peers)
    contenders: dict[str, Callable[[], _Checked]] = {}
    if isinstance(workload.graph, str):
        contenders[OURS] = functools.partial(_check_graph, workload, workload.graph)
        for who, engines in workload.on_other_engines.items():
            contenders[who] = functools.partial(
                _check_graph, workload, workload.graph, engines
            )
    else:
        calls[OURS] = workload.graph
    for who, peer in calls.items():
        contenders[who] = functools.partial(_check_call, workload, who, peer)
    if (frontend := workload.frontend) is not None:
        contenders[FRONTEND] = lambda: _check_call(workload, FRONTEND, frontend())
    return contenders


def _measure_jax(workload: Workload, call: Callable[[], Any], row: Recorder) -> None:
    """By the wall clock, since PyTorch's events do not see JAX's stream."""
    latest = call()

    def launch() -> None:
        nonlocal latest
        latest = call()

    result = torch.as_tensor(numpy.array(latest).astype("float32")).to(device())
    error = checks.check([result], workload.expected.values(), workload.tolerance)
    samples = timing.time_bursts(launch, lambda: latest.block_until_ready())
    row.timed("JAX", samples, error=error)


def _time(workload: Workload, ready: dict[str, _Checked], row: Recorder) -> None:
    runs = {who: x.replay for who, x in ready.items()}
    samples = timing.time_interleaved(runs, workload.rounds or timing.MOST_ROUNDS)
    roof = {}
    if workload.least_bytes and on_gpu():
        roof["roof_microseconds"] = workload.least_bytes / timing.copy_roof()
    for who, checked in ready.items():
        row.timed(who, samples[who], **checked.facts, **roof)


def measure(workload: Workload, row: Recorder, only: Collection[str] = ()) -> None:
    contenders = _contenders(workload)
    known = [*contenders, *(["JAX"] if workload.jax else [])]
    if unknown := set(only) - set(known):
        raise ValueError(f"no contender is named {unknown}; there are {known}")
    chosen = only or known
    for who in known:
        row.absent(who, OUT_OF_TIME if who in chosen else NOT_RUN)

    # The others get figures first, in case the run is cut short, and are then timed again.
    ready: dict[str, _Checked] = {}
    quick = [who for who in contenders if who != SLOW_TO_COMPILE]
    for stage in (quick, [SLOW_TO_COMPILE]):
        for who in (who for who in stage if who in chosen):
            release_memory()
            began = time.monotonic()
            with row.attempt(who):
                ready[who] = contenders[who]()
                ready[who].facts["seconds_to_check"] = time.monotonic() - began
        release_memory()
        if ready.keys() & stage:
            _time(workload, ready, row)
        if stage is quick and workload.jax and "JAX" in chosen:
            with row.attempt("JAX"):
                _measure_jax(workload, workload.jax(), row)
