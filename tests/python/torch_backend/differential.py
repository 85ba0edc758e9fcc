"""Runs random programs under `torch.compile(backend="sednn")`, and compares with eager.

It compares values, types, strides, aliasing, gradients, what became of the inputs, and
errors. A difference that `backend="aot_eager"` has too is PyTorch's, and counts apart.
"""

import argparse
import collections
import logging
import sys
import time
import warnings
from typing import NamedTuple

import torch
from random_programs import generate

import sednn.torch  # noqa: F401 (It registers the backend.)

#: "nonfinite" is wrong only about NaN or infinity, and "silent" lacks eager's error.
FAULTS = ("wrong", "nonfinite", "layout", "raised", "silent")
VERDICTS = ("right", *FAULTS, "pytorch", "skipped")


class Difference(NamedTuple):
    what: str
    verdict: str
    detail: str


def observe(function, program, sizes, device):
    """All that a caller can see of one call."""
    inputs = program.arguments(sizes, device)
    results = function(*inputs)
    tensors = dict(zip(program.outputs, results, strict=True))
    tensors |= {f"x{i} afterwards": x for i, x in enumerate(inputs)}
    seen = {name: x.detach().clone() for name, x in tensors.items()}
    storages = [x.numel() and x.untyped_storage().data_ptr() for x in tensors.values()]
    seen["aliasing"] = [storages.index(s) if s else None for s in storages]
    seen["strides"] = [
        [s for s, n in zip(y.stride(), y.shape, strict=True) if n > 1 and y.numel()]
        for y in results
    ]
    if roots := [y for y in results if y.requires_grad]:
        leaves = [x for x in inputs if x.requires_grad]
        seeds = [
            (torch.arange(y.numel()) % 5 / 4 - 0.25).to(y).view(y.shape) for y in roots
        ]
        gradients = torch.autograd.grad(roots, leaves, seeds, materialize_grads=True)
        seen |= {f"gradient {i}": gradient for i, gradient in enumerate(gradients)}
    return seen


def compare(what, got, want, tolerance):
    """Gives a `Difference`, or None."""
    if isinstance(want, list) or got is None:
        return None if got == want else Difference(what, "layout", f"{got} for {want}")
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        types = (f"{x.dtype}{list(x.shape)}" for x in (got, want))
        return Difference(what, "wrong", " for ".join(types))
    if want.is_floating_point() and want.numel():
        got, want = got.double(), want.double()
        slack = tolerance * (1 + want.nan_to_num(0, 0, 0).abs().max().item())
        bad = ~torch.isclose(got, want, tolerance, slack, equal_nan=True)
    else:
        bad = got != want
    if not bad.any():
        return None
    finite = (bad & got.isfinite() & want.isfinite()).any()
    examples = f"{got[bad][:3].tolist()} for {want[bad][:3].tolist()}"
    detail = f"{examples} ({int(bad.sum())} of {want.numel()})"
    return Difference(what, "wrong" if finite else "nonfinite", detail)


def attempt(*arguments):
    try:
        return observe(*arguments)
    except Exception as error:
        return error


def differences(program, backend, device):
    """Those of the first call that has any. None if eager refuses the first call."""
    torch.compiler.reset()
    eager = program.function(device)
    compiled = torch.compile(eager, backend=backend, dynamic=program.dynamic)
    for turn, sizes in enumerate(program.sizes):
        # The CPU goes first, since a bad index would end a GPU's context.
        want = on_cpu = attempt(program.function("cpu"), program, sizes, "cpu")
        if device != "cpu" and not isinstance(want, Exception):
            want = attempt(eager, program, sizes, device)
        if isinstance(want, Exception) and not turn:
            return None
        if isinstance(want, Exception) and device != "cpu":
            continue
        got = attempt(compiled, program, sizes, device)
        if isinstance(got, Exception) and isinstance(want, Exception):
            continue
        if isinstance(got, Exception):
            found = [Difference("the call", "raised", repr(got)[:400])]
        elif isinstance(want, Exception):
            found = [Difference("the call", "silent", repr(want)[:400])]
        else:
            found = [compare(k, got.get(k), want[k], program.tolerance) for k in want]
            # On a GPU, eager lets a NaN meet the zeros of a transposed convolution.
            found = [
                x
                for x in filter(None, found)
                if x.verdict != "nonfinite"
                or compare(x.what, got[x.what].cpu(), on_cpu[x.what], program.tolerance)
            ]
        if found := [x._replace(detail=f"{sizes}: {x.detail}") for x in found if x]:
            return found
    return []


def judge(seed, device, backend="sednn"):
    """One of `VERDICTS`, and for a fault the program and what differs."""
    with (
        warnings.catch_warnings(action="ignore"),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
    ):
        program = generate(seed)
        found = differences(program, backend, device)
        if not found:
            return "skipped" if found is None else "right", ""
        theirs = {x[:2] for x in differences(program, "aot_eager", device) or ()}
    ours = [x for x in found if x[:2] not in theirs]
    if not ours:
        return "pytorch", ""
    traits = [k for k in ("learns", "dynamic", "special", "huge") if vars(program)[k]]
    head = f"== seed {seed}: {ours[0].verdict}; {traits} {program.inputs}"
    details = (f"{x.what} at sizes {x.detail}" for x in ours[:3])
    return ours[0].verdict, "\n".join([head, program.source, *details])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, help="start no program after this")
    arguments = parser.parse_args()
    logging.disable(logging.CRITICAL)
    start, counts = time.monotonic(), collections.Counter()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        if arguments.seconds and time.monotonic() - start > arguments.seconds:
            break
        verdict, report = judge(seed, arguments.device)
        counts[verdict] += 1
        if report:
            print(report, flush=True)
    print(f"ran={counts.total()}", *(f"{name}={counts[name]}" for name in VERDICTS))
    return any(counts[name] for name in FAULTS)


if __name__ == "__main__":
    sys.exit(main())
