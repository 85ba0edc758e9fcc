"""Puts the figures of `compare` into the manual's tables, and sums those up.

A row that the files have no news of stays as it is. The chart and the summaries, on
the page and in the README, are made from all the rows.
"""

import argparse
import math
import pathlib
import re
import statistics
from collections.abc import Iterable, Mapping
from xml.etree import ElementTree

from benchmarks.harness.figures import (
    NOT_RUN,
    OURS,
    OUT_OF_TIME,
    Figures,
    Row,
    duration,
)

Cells = dict[str, str]  # By column.
Tables = dict[str, dict[str, Cells]]  # By family, and then by workload.

COLUMNS = ("Workload", "Device", OURS, "Spread", "Peers", "Ratio", "Roof", "Memory")
SUMMARY = "Summary"
# A table stands between a comment that names its family and one that closes it.
BLOCK = re.compile(r"<!-- table: (.*?) -->\n(.*?)<!-- /table -->", re.DOTALL)
# Their times reach seconds, so each has a unit. The others are in microseconds.
WITH_UNITS = ("Changing lengths", "A first result", "The CPU")

LINE, PARITY, PER_DOUBLING, DOUBLINGS = 18, 540, 60, 4  # Of the chart, in pixels.


def memory_ratio(row: Row) -> float | None:
    """Less than a MiB counts as one, since a call may allocate nothing."""
    peaks = {
        who: max(row.contenders[who]["peak_bytes"], 1 << 20)
        for who in row.times()
        if "peak_bytes" in row.contenders[who]
    }
    ours = peaks.pop(OURS, None)
    return ours / min(peaks.values()) if ours and peaks else None


def cells_of(name: str, row: Row) -> Cells:
    show = duration if row.family in WITH_UNITS else "{:,.1f}".format
    times, absences, ours = row.times(), row.absences(), row.contenders.get(OURS, {})
    peers = [f"{who} {show(us)}" for who, us in times.items() if who != OURS]
    peers += [f"{who} {why}" for who, why in absences.items() if who != OURS]
    cells = {"Workload": f"`{name}`", "Peers": "; ".join(peers)}
    if OURS not in times:
        return cells | {OURS: absences.get(OURS, NOT_RUN)}
    cells |= {"Device": ours["device"].removeprefix("NVIDIA "), OURS: show(times[OURS])}
    if quartiles := ours.get("quartiles"):
        cells["Spread"] = f"{(quartiles[2] - quartiles[0]) / times[OURS]:.1%}"
    if ratio := row.ratio():
        cells["Ratio"] = f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.2g}"
    if roof := ours.get("roof_microseconds"):
        cells["Roof"] = f"{roof / times[OURS]:.0%}"
    if memory := memory_ratio(row):
        cells["Memory"] = f"{memory:.2f}" if memory < 100 else f"{memory:.0f}"
    return cells


def parse(table: str) -> dict[str, Cells]:
    lines = [[x.strip() for x in line.split("|")[1:-1]] for line in table.splitlines()]
    rows = (dict(zip(lines[0], line, strict=True)) for line in lines[2:])
    return {cells["Workload"].strip("`"): cells for cells in rows}


def tables_of(page: str) -> Tables:
    return {
        family: parse(table)
        for family, table in BLOCK.findall(page)
        if family != SUMMARY
    }


def markdown(rows: list[Cells], columns: Iterable[str]) -> str:
    head = [column for column in columns if any(row.get(column) for row in rows)]
    body = ([row.get(column, "") for column in head] for row in rows)
    lines = [head, ["---"] * len(head), *body] if rows else []
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def numbers(table: Mapping[str, Cells], column: str) -> dict[str, float]:
    return {name: float(x[column]) for name, x in table.items() if x.get(column)}


def summary(tables: Tables) -> str:
    rows = []
    for family, table in tables.items():
        ratios = numbers(table, "Ratio")
        count = f"{len(ratios)}" + f" of {len(table)}" * (len(ratios) < len(table))
        rows.append({"Family": family, "Workloads": count})
        if ratios:
            worst = min(ratios, key=ratios.__getitem__)
            mean = statistics.geometric_mean(ratios.values())
            rows[-1]["Geometric mean"] = f"{mean:.2f}"
            rows[-1]["Worst"] = f"{table[worst]['Ratio']}, `{worst}`"
    return markdown(rows, ("Family", "Workloads", "Geometric mean", "Worst"))


def chart(tables: Tables) -> str:
    """Bars grow from parity on a log scale, so a loss is as long as an equal win."""
    svg = ElementTree.Element(
        "svg",
        xmlns="http://www.w3.org/2000/svg",
        style="font: 12px sans-serif; background: white",
    )

    def add(tag: str, text: str = "", **attributes: object) -> None:
        strings = {key: str(value) for key, value in attributes.items()}
        ElementTree.SubElement(svg, tag, strings).text = text

    top = 0
    for family, table in tables.items():
        add("text", family, x=4, y=top + 13, style="font-weight: bold")
        top += LINE
        for name, ratio in numbers(table, "Ratio").items():
            doublings = max(-DOUBLINGS, min(DOUBLINGS, math.log2(ratio)))
            length = round(PER_DOUBLING * doublings)
            colour = "#2166ac" if length >= 0 else "#b2182b"
            left, width = PARITY + min(length, 0), abs(length)
            add("rect", x=left, y=top + 3, width=width, height=LINE - 6, fill=colour)
            add("text", f"{table[name]['Ratio']}  {name}", x=16, y=top + 13)
            top += LINE
    add("line", x1=PARITY, x2=PARITY, y1=0, y2=top, stroke="black")
    svg.set("viewBox", f"0 0 {PARITY + DOUBLINGS * PER_DOUBLING} {top}")
    return ElementTree.tostring(svg, encoding="unicode") + "\n"


def update(tables: Tables, figures: Figures) -> None:
    for name, row in figures.rows.items():
        if row.family not in tables:
            raise ValueError(f"the page has no table of the family {row.family!r}")
        cells = cells_of(name, row)
        has_figure = tables[row.family].get(name, {}).get("Device")
        if has_figure and cells[OURS] in (NOT_RUN, OUT_OF_TIME):
            print(f"{name} keeps its row, since sednn {cells[OURS]}")
        else:
            tables[row.family][name] = cells


def filled(text: str, tables: Tables) -> str:
    def block(match: re.Match[str]) -> str:
        family = match[1]
        if family == SUMMARY:
            table = summary(tables)
        else:
            table = markdown([*tables[family].values()], COLUMNS)
        return f"<!-- table: {family} -->\n{table}<!-- /table -->"

    return BLOCK.sub(block, text)


def rewrite(
    page: pathlib.Path, readme: pathlib.Path, runs: Iterable[pathlib.Path]
) -> dict[pathlib.Path, str]:
    """The new text of each file. A later run's figure replaces an earlier one's."""
    figures, tables = Figures(), tables_of(page.read_text())
    for path in runs:
        figures.join(path)
    update(tables, figures)
    texts = {path: filled(path.read_text(), tables) for path in (page, readme)}
    return texts | {page.with_suffix(".svg"): chart(tables)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=pathlib.Path, help="JSON files")
    parser.add_argument("--page", type=pathlib.Path, default="docs/benchmarks.md")
    parser.add_argument("--readme", type=pathlib.Path, default="README.md")
    flags = parser.parse_args()
    try:
        files = rewrite(flags.page, flags.readme, flags.runs)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        parser.error(f"it needs the pages, and JSON of benchmarks.compare: {error!r}")
    for path, text in files.items():
        path.write_text(text)


if __name__ == "__main__":
    main()
