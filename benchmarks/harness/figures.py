"""The figures of a run, and the JSON file that holds them."""

import argparse
import contextlib
import dataclasses
import json
import pathlib
import statistics
import traceback
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

OURS = "sednn"

# Why a contender has no time, short of a failure.
NOT_RUN = "was not run"
OUT_OF_TIME = "ran out of time"
NOT_INSTALLED = "is not installed"

Samples = Mapping[str, Sequence[float]]  # Microseconds, by contender.
# What is known of a contender: "microseconds" and other facts, or why it is "absent".
Entry = dict[str, Any]


class WrongResult(Exception):
    pass


@dataclasses.dataclass
class Row:
    family: str
    contenders: dict[str, Entry] = dataclasses.field(default_factory=dict)

    def times(self) -> dict[str, float]:
        """Fastest first. Times from a device other than sednn's do not count."""
        device = self.contenders.get(OURS, {}).get("device")
        times = {
            who: entry["microseconds"]
            for who, entry in self.contenders.items()
            if "microseconds" in entry and device in (None, entry["device"])
        }
        return dict(sorted(times.items(), key=lambda item: item[1]))

    def ratio(self) -> float | None:
        peers = self.times()
        ours = peers.pop(OURS, None)
        return min(peers.values()) / ours if ours and peers else None

    def absences(self) -> dict[str, str]:
        times = self.times()
        return {
            who: entry.get("absent", "ran on another device")
            for who, entry in self.contenders.items()
            if who not in times
        }

    def __str__(self) -> str:
        ratio = self.ratio()
        times = [f"{who} {duration(us)}" for who, us in self.times().items()]
        absences = [f"{who} {why}" for who, why in self.absences().items()]
        return f"{f'{ratio:.2f}' if ratio else '':6}{'; '.join(times + absences)}"


def _standing(entry: Entry) -> int:
    """An entry replaces an earlier one, unless that one got further."""
    return {NOT_RUN: 0, OUT_OF_TIME: 1}.get(entry.get("absent", ""), 2)


class Figures:
    """Saves each figure as it comes, so a run that is cut short keeps them."""

    def __init__(self, path: pathlib.Path | None = None) -> None:
        self._path = path
        self.rows: dict[str, Row] = {}

    def _put(self, name: str, family: str, who: str, entry: Entry) -> None:
        known = self.rows.setdefault(name, Row(family)).contenders
        if who not in known or _standing(entry) >= _standing(known[who]):
            known[who] = entry

    def _save(self) -> None:
        if self._path:
            rows = {name: dataclasses.asdict(row) for name, row in self.rows.items()}
            draft = self._path.with_name(f"{self._path.name}.new")
            draft.write_text(json.dumps({"rows": rows}, indent=1))
            draft.replace(self._path)

    def add(self, name: str, family: str, who: str, entry: Entry) -> None:
        self._put(name, family, who, entry)
        self._save()

    def join(self, path: pathlib.Path) -> None:
        """Adds the figures of another file."""
        for name, row in json.loads(path.read_text("utf-8-sig"))["rows"].items():
            for who, entry in row["contenders"].items():
                self._put(name, row["family"], who, entry)
        self._save()


@dataclasses.dataclass(frozen=True)
class Recorder:
    """Writes one row."""

    figures: Figures
    name: str
    family: str
    device: str

    def timed(self, who: str, samples: Sequence[float], **facts: object) -> None:
        entry = {"device": self.device, "microseconds": statistics.median(samples)}
        if len(samples) > 1:
            entry["quartiles"] = statistics.quantiles(samples)
        self.figures.add(self.name, self.family, who, entry | facts)

    def absent(self, who: str, why: str, **facts: object) -> None:
        self.figures.add(self.name, self.family, who, {"absent": why, **facts})

    @contextlib.contextmanager
    def attempt(self, who: str) -> Iterator[None]:
        """Records a failure inside, and lets the other contenders go on."""
        try:
            yield
        except ImportError as error:
            self.absent(who, NOT_INSTALLED, cause=str(error))
        except Exception as error:
            traceback.print_exc()
            why = "was wrong" if isinstance(error, WrongResult) else "failed"
            self.absent(who, why, cause=repr(error)[:300])


class Costs:
    """Prints and saves the rows of a program that measures a cost."""

    def __init__(self, path: pathlib.Path | None, family: str) -> None:
        self._figures, self._family = Figures(path), family

    def add(self, name: str, device: str, samples: Samples, **facts: object) -> None:
        """A contender with no samples is not installed."""
        recorder = Recorder(self._figures, name, self._family, device)
        for who, times in samples.items():
            if times:
                recorder.timed(who, times, **(facts if who == OURS else {}))
            else:
                recorder.absent(who, NOT_INSTALLED)
        print(f"{name:40}{self._figures.rows[name]}", flush=True)


def duration(microseconds: float) -> str:
    rounded = float(f"{microseconds:.3g}")
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if rounded >= size:
            return f"{rounded / size:g} {unit}"
    return f"{rounded:g} µs"


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", type=pathlib.Path, help="a file for all the figures")
    return parser


def parse_workloads(
    description: str | None, known: Collection[str]
) -> argparse.Namespace:
    """Its `workloads` are those that the command line names, or else all."""
    parser = argument_parser(description)
    parser.add_argument(
        "workloads", nargs="*", default=list(known), help=f"default: {' '.join(known)}"
    )
    flags = parser.parse_args()
    for name in set(flags.workloads) - set(known):
        parser.error(f"unknown workload {name}")
    return flags
