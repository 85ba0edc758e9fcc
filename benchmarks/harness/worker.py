"""One job of `compare`: a workload with some or all of its contenders."""

import argparse
import pathlib

import torch

from benchmarks.harness import replays, steps
from benchmarks.harness.device import device_name
from benchmarks.harness.figures import Figures, Recorder
from benchmarks.harness.workload import Model, NewShapes
from benchmarks.workloads.catalog import FAMILY_OF, WORKLOADS


def measure(name: str, contenders: list[str], figures: Figures) -> None:
    row = Recorder(figures, name, FAMILY_OF[name], device_name())
    workload = WORKLOADS[name]
    torch.manual_seed(0)
    with torch.no_grad():
        if isinstance(workload, Model):
            steps.measure(workload, row, *contenders)
        elif isinstance(workload, NewShapes):
            steps.measure_new_shapes(workload, row, *contenders)
        else:
            replays.measure(workload(), row, contenders)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=pathlib.Path, required=True)
    parser.add_argument("name", choices=WORKLOADS)
    parser.add_argument("contenders", nargs="*")
    flags = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    print(f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
    measure(flags.name, flags.contenders, Figures(flags.json))


if __name__ == "__main__":
    main()
