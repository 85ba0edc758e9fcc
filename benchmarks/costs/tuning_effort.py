"""How near default tuning comes to full tuning, on single layers."""

import argparse
import json
import re
import statistics

import torch

from benchmarks.harness.recorded import Recorded
from benchmarks.harness.timing import time_interleaved
from benchmarks.harness.workload import normal

OUTPUT_BYTES = 64 << 20  # Enough for every shape.


def conv(channels: int, filters: int, size: int, window: int, stride: int) -> str:
    def channels_last(n: int, c: int, side: int) -> str:
        return (
            f"bf16[{n},{c},{side},{side}] strides[{side * side * c},1,{side * c},{c}]"
        )

    side = size // stride
    return f"""
        input x: {channels_last(64, channels, size)}
        weight w: {channels_last(filters, channels, window)}
        y = conv(x, w, stride={stride}, padding={window // 2})
        output y strides[{side * side * filters},1,{side * filters},{filters}]"""


def matmul(m: int, n: int, k: int) -> str:
    return f"input a: bf16[{m},{k}]\nweight b: bf16[{k},{n}]\noutput y = matmul(a, b)"


def norm(op: str, rows: int, length: int) -> str:
    parameters = "s, s" if op == "layer_norm" else "s"
    return f"""
        input x: bf16[{rows},{length}]
        weight s: f32[{length}]
        output y = {op}(x, {parameters})"""


SHAPES = {
    "conv 3x3, 64 at 56": conv(64, 64, 56, 3, 1),
    "conv 3x3, 512 at 7": conv(512, 512, 7, 3, 1),
    "conv 3x3 by 2, 256 at 28": conv(256, 256, 28, 3, 2),
    "conv 1x1, 1024 to 256": conv(1024, 256, 14, 1, 1),
    "matmul 8192x4096x1024": matmul(8192, 4096, 1024),
    "matmul 2048x768x3072": matmul(2048, 768, 3072),
    "matmul 16x14336x4096": matmul(16, 14336, 4096),
    "matmul 256x256x16384": matmul(256, 256, 16384),
    "layer_norm 32768x768": norm("layer_norm", 32768, 768),
    "layer_norm 2048x16384": norm("layer_norm", 2048, 16384),
    "rms_norm 8192x4096": norm("rms_norm", 8192, 4096),
    "rms_norm 262144x128": norm("rms_norm", 262144, 128),
}


def measure(graph: str) -> dict[str, float]:
    """Microseconds by effort, each after tuning from an empty cache."""
    tensors = {
        name: normal(*json.loads(dims)).to(
            torch.float32 if dtype == "f32" else torch.bfloat16
        )
        for name, dtype, dims in re.findall(r"(\w+): (\w+)(\[.*?\])", graph)
    }
    tensors["y"] = torch.empty(OUTPUT_BYTES, dtype=torch.uint8, device="cuda")
    runs = {
        "default": Recorded(graph, tensors),
        "full": Recorded(graph, tensors, tuning="full"),
    }
    samples = time_interleaved(runs)
    return {effort: statistics.median(times) for effort, times in samples.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="parts of the names to run")
    words = parser.parse_args().words or [""]
    names = [name for name in SHAPES if any(word in name for word in words)]
    if not names:
        parser.error(f"the shapes are {json.dumps(list(SHAPES))}")
    ratios = []
    for name in names:
        times = measure(SHAPES[name])
        ratios.append(times["default"] / times["full"])
        print(
            f"{name:26} {times['default']:.1f} us, fully tuned {times['full']:.1f}",
            flush=True,
        )
    print(f"Default over full, geometric mean: {statistics.geometric_mean(ratios):.3f}")


if __name__ == "__main__":
    main()
