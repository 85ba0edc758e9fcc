"""The `sednn` command, which $SEDNN names."""

import json
import os
import subprocess
from typing import Any


def report(verb: str, graph: str, *flags: str) -> dict[str, Any]:
    """What `run` or `explain` says of a graph's text."""
    arguments = [os.environ["SEDNN"], verb, "/dev/stdin", "--json", *flags]
    printed = subprocess.check_output(arguments, input=graph, text=True)
    result: dict[str, Any] = json.loads(printed)
    return result
