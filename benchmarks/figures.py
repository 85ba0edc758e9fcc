"""From samples of time to the figures that are printed and saved."""

import argparse
import json
import pathlib
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import sednn

NOT_INSTALLED = "not installed"

Samples = Mapping[str, Sequence[float]]  # Microseconds, of "sednn" and of its peers.


def summarize(samples: Samples) -> dict[str, Any]:
    medians = {name: statistics.median(times) for name, times in samples.items()}
    fastest = min(median for name, median in medians.items() if name != "sednn")
    return {
        "ratio": fastest / medians["sednn"],
        "microseconds": medians,
        "quartiles": {
            name: statistics.quantiles(times)
            for name, times in samples.items()
            if len(times) > 1
        },
    }


def duration(microseconds: float) -> str:
    rounded = float(f"{microseconds:.3g}")
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if rounded >= size:
            return f"{rounded / size:g} {unit}"
    return f"{rounded:g} µs"


def cpu_name() -> str:
    cpu = sednn.open_device("cpu")
    model = cpu.label.removeprefix("cpu (").removesuffix(")")
    return f"{model}, {cpu.core_count} cores"


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", type=pathlib.Path, help="a file for all the figures")
    return parser


class Costs:
    """Prints and saves each figure as it comes, so a run that is cut short keeps them."""

    def __init__(self, path: pathlib.Path | None) -> None:
        self._path = path
        self._costs: dict[str, dict[str, Any]] = {}

    def add(self, name: str, device: str, samples: Samples, **facts: object) -> None:
        cost = self._costs[name] = {"device": device, **summarize(samples), **facts}
        times = (f"{who} {duration(us)}" for who, us in cost["microseconds"].items())
        print(
            f"{name:40} {cost['ratio']:.3f} of the fastest peer; {', '.join(times)}",
            flush=True,
        )
        if self._path:
            self._path.write_text(json.dumps({"costs": self._costs}, indent=1))
