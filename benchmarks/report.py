"""Turns the JSON of `compare` into the tables and the charts of a page.

The table of workloads, or that of costs, stays as it is if no file has a figure for it.
"""

import argparse
import json
import math
import pathlib
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

from benchmarks.figures import duration

Result = dict[str, Any]
Results = dict[str, Result]

ROW, PARITY, PER_DOUBLING = 18, 460, 100  # In pixels.


def read(paths: list[pathlib.Path]) -> tuple[Results, Results]:
    """Workloads and costs. Batches join, and a later figure replaces an earlier one."""
    workloads, costs = {}, {}
    for path in paths:
        run = json.loads(path.read_text(encoding="utf-8-sig"))
        if "results" not in run and "costs" not in run:
            raise ValueError(f"{path} has no figures")
        for name, result in run.get("results", {}).items():
            workloads[name] = {**result, "device": run["gpu"]}
        costs.update(run.get("costs", {}))
    return workloads, costs


def time_cells(result: Result, show: Callable[[float], str]) -> dict[str, str]:
    peers = dict(result["microseconds"])
    ours = peers.pop("sednn")
    quartiles = result["quartiles"].get("sednn")  # A lone sample has none.
    times = [f"{p} {show(peers[p])}" for p in sorted(peers, key=peers.__getitem__)]
    absent = [f"{p} did not run" for p in result.get("left_out", {})]
    return {
        "sednn": show(ours),
        "Spread": f"{(quartiles[2] - quartiles[0]) / ours:.1%}" if quartiles else "",
        "Peers": "; ".join(times + absent),
        "Ratio": f"{result['ratio']:.2f}",
    }


def workload_cells(name: str, result: Result) -> dict[str, str]:
    memory = dict(result["peak_bytes"])
    our_bytes = memory.pop("sednn")
    # A peer with buffers of its own allocates nothing in a call.
    least = min(filter(None, memory.values()), default=0)
    return {
        "Workload": f"`{name}`",
        "GPU": result["device"].removeprefix("NVIDIA "),
        **time_cells(result, "{:,.1f}".format),
        "Roof": f"{result['share_of_roof']:.0%}" if result["share_of_roof"] else "",
        "Memory": f"{our_bytes / least:.2f}" if least else "",
    }


def cost_cells(name: str, result: Result) -> dict[str, str]:
    return {
        "Cost": f"`{name}`",
        "Device": result["device"].removeprefix("NVIDIA "),
        **time_cells(result, duration),
    }


def table(records: list[dict[str, str]]) -> str:
    head = list(records[0])
    rows = [head, ["---"] * len(head), *(list(r.values()) for r in records)]
    escaped = ([cell.replace("|", "\\|") for cell in row] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in escaped)


def chart(results: Results) -> str:
    """Bars grow from parity on a log scale, so a loss is as long as an equal win."""
    height = ROW * len(results)
    svg = ElementTree.Element(
        "svg",
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {PARITY + 2 * PER_DOUBLING} {height}",
        style="font: 12px sans-serif; background: white",
    )

    def add(tag: str, text: str = "", **attributes: object) -> None:
        strings = {key: str(value) for key, value in attributes.items()}
        ElementTree.SubElement(svg, tag, strings).text = text

    for row, (name, result) in enumerate(results.items()):
        length = round(PER_DOUBLING * max(-2, min(2, math.log2(result["ratio"]))))
        colour = "#2166ac" if length >= 0 else "#b2182b"
        left, top = PARITY + min(length, 0), row * ROW
        add("rect", x=left, y=top + 3, width=abs(length), height=ROW - 6, fill=colour)
        add("text", f"{result['ratio']:.2f}  {name}", x=4, y=top + 13)
    add("line", x1=PARITY, x2=PARITY, y1=0, y2=height, stroke="black")
    return ElementTree.tostring(svg, encoding="unicode") + "\n"


def rewrite(page: pathlib.Path, runs: list[pathlib.Path]) -> dict[pathlib.Path, str]:
    """The new text of the page and of its charts."""
    workloads, costs = read(runs)
    files, text = {}, page.read_text()
    for mark, suffix, results, cells in (
        ("figures", ".svg", workloads, workload_cells),
        ("costs", ".costs.svg", costs, cost_cells),
    ):
        if not results:
            continue
        opening, closing = f"<!-- {mark} -->", f"<!-- /{mark} -->"
        before, _, rest = text.partition(opening)
        if closing not in rest:
            raise ValueError(f"{page} has no {opening} and {closing}")
        picture = page.with_suffix(suffix)
        files[picture] = chart(results)
        rows = table([cells(*item) for item in results.items()])
        after = rest[rest.index(closing) :]
        text = f"{before}{opening}\n{rows}\n![The ratios]({picture.name})\n{after}"
    return files | {page: text}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=pathlib.Path, help="JSON files")
    parser.add_argument("--page", type=pathlib.Path, default="docs/benchmarks.md")
    flags = parser.parse_args()
    try:
        files = rewrite(flags.page, flags.runs)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        parser.error(f"it needs a page, and the JSON of benchmarks.compare: {error!r}")
    for path, text in files.items():
        path.write_text(text)


if __name__ == "__main__":
    main()
