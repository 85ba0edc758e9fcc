"""The host's time for one launch from C++, beside cudnn-frontend's.

It takes the samples of launch_cost.cc, whose program lies beside $SEDNN.
"""

import json
import os
import pathlib
import subprocess
import sys

from benchmarks.harness import figures


def main() -> None:
    costs = figures.Costs(
        figures.argument_parser(__doc__).parse_args().json, "A launch"
    )
    program = pathlib.Path(os.environ["SEDNN"]).with_name("launch_cost")
    done = subprocess.run([program], stdout=subprocess.PIPE, text=True)
    for line in done.stdout.splitlines():
        costs.add(**json.loads(line))
    if done.returncode != 0:
        sys.exit(f"{program} failed with status {done.returncode}")


if __name__ == "__main__":
    main()
