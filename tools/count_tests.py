"""Prints "N passed, N failed, N skipped" for a folder of reports.

A report is JUnit XML, or Bazel's build events as JSON, which point to such files.
"""

import collections
import json
import pathlib
import sys
import urllib.parse
from collections.abc import Iterator
from xml.etree import ElementTree


def outcomes_of_xml(path: pathlib.Path) -> Iterator[str]:
    for case in ElementTree.parse(path).iter("testcase"):
        if case.find("failure") is not None or case.find("error") is not None:
            yield "failed"
        else:
            yield "passed" if case.find("skipped") is None else "skipped"


def outcomes_of_events(path: pathlib.Path) -> Iterator[str]:
    for line in path.read_text().splitlines():
        result = json.loads(line).get("testResult")
        if result is None:
            continue
        outcomes = [
            outcome
            for output in result.get("testActionOutput", [])
            if output["name"] == "test.xml"
            for outcome in outcomes_of_xml(
                pathlib.Path(
                    urllib.parse.unquote(output["uri"].removeprefix("file://"))
                )
            )
        ]
        yield from outcomes
        if result["status"] != "PASSED" and "failed" not in outcomes:
            yield "failed"  # A crash or a leak, outside any one test.


def main() -> None:
    counts: collections.Counter[str] = collections.Counter()
    for path in pathlib.Path(sys.argv[1]).iterdir():
        read = outcomes_of_xml if path.suffix == ".xml" else outcomes_of_events
        counts.update(read(path))
    print(
        ", ".join(f"{counts[kind]} {kind}" for kind in ("passed", "failed", "skipped"))
    )


if __name__ == "__main__":
    main()
