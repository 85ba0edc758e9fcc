"""Turns the JSON of `compare` into the table and the chart of a page."""

import argparse
import json
import math
import pathlib
import re
from typing import Any
from xml.etree import ElementTree

Results = dict[str, dict[str, Any]]

SECTION = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- /figures -->)", re.DOTALL)
HEAD = ("Workload", "GPU", "sednn", "Spread", "Peers", "Ratio", "Roof", "Memory")
ROW, PARITY, PER_DOUBLING = 18, 460, 100  # In pixels.


def read(paths: list[pathlib.Path]) -> Results:
    """Batches join, and a later figure of a workload replaces an earlier one."""
    results = {}
    for path in paths:
        run = json.loads(path.read_text(encoding="utf-8-sig"))
        for name, result in run["results"].items():
            results[name] = {**result, "gpu": run["gpu"].removeprefix("NVIDIA ")}
    return results


def cells(name: str, result: dict[str, Any]) -> tuple[str, ...]:
    peers, memory = dict(result["microseconds"]), dict(result["peak_bytes"])
    ours, our_bytes = peers.pop("sednn"), memory.pop("sednn")
    low, _, high = result["quartiles"]["sednn"]
    # A peer with buffers of its own allocates nothing in a call.
    least = min(filter(None, memory.values()), default=0)
    times = [f"{p} {peers[p]:,.1f}" for p in sorted(peers, key=peers.__getitem__)]
    return (
        f"`{name}`",
        result["gpu"],
        f"{ours:,.1f}",
        f"{(high - low) / ours:.1%}",
        "; ".join(times + [f"{p} did not run" for p in result.get("left_out", {})]),
        f"{result['ratio']:.2f}",
        f"{result['share_of_roof']:.0%}" if result["share_of_roof"] else "",
        f"{our_bytes / least:.2f}" if least else "",
    )


def table(results: Results) -> str:
    rows = [HEAD, ("---",) * len(HEAD), *(cells(*item) for item in results.items())]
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=pathlib.Path, help="JSON files")
    parser.add_argument("--page", type=pathlib.Path, default="docs/benchmarks.md")
    flags = parser.parse_args()
    picture = flags.page.with_suffix(".svg")
    try:
        results, text = read(flags.runs), flags.page.read_text()
        figures = f"{table(results)}\n![The ratios]({picture.name})\n"
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"it needs a page, and the JSON of benchmarks.compare: {error!r}")
    if not SECTION.search(text):
        parser.error(f"{flags.page} has no <!-- figures --> and <!-- /figures -->")
    picture.write_text(chart(results))
    flags.page.write_text(SECTION.sub(lambda _: figures, text))


if __name__ == "__main__":
    main()
