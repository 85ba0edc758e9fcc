"""What a new value of a named size costs, and how near it runs to a graph tuned for it."""

import argparse
import random
import statistics
import time
from typing import Any

import torch

import sednn
from benchmarks.harness.timing import time_interleaved
from benchmarks.harness.workload import log_uniform
from sednn.dtypes import FRAMEWORK_NAMES

LEAST, EXAMPLE, MOST = 32, 256, 2048
ENCODER = """
    input x: bf16[8,n,768]
    input mask: bool[8,1,1,n]
    weight gain: f32[768]
    weight qkv: bf16[768,768]
    weight up: bf16[768,3072]
    weight down: bf16[3072,768]
    p = matmul(layer_norm(x, gain, gain), qkv)
    q = transpose(reshape(p, dims=[8,n,12,64]), order=[0,2,1,3])
    o = transpose(attention(q, q, q, mask=mask), order=[0,2,1,3])
    h = add(x, reshape(o, dims=[8,n,768]))
    output y = add(h, matmul(gelu(matmul(layer_norm(h, gain, gain), up)), down))"""
GRAPHS = {
    "encoder layer": ENCODER,
    "product": "input x: bf16[n,4096]\nweight w: bf16[4096,4096]\noutput y = matmul(x, w)",
    "attention": "input q: bf16[4,32,n,128]\noutput y = attention(q, q, q, causal=true)",
    "softmax": "input x: bf16[16384,n]\noutput y = softmax(x)",
    "transpose": "input x: bf16[16,n,1024]\noutput y = transpose(exp(x), order=[0,2,1])",
}


def tensors_for(graph: sednn.Graph, role: str) -> dict[str, torch.Tensor]:
    return {
        port.name: torch.randn(port.dims, device="cuda").to(
            getattr(torch, FRAMEWORK_NAMES[port.dtype])
        )
        for port in graph.inputs
        if port.role == role
    }


def slowdown(sized: sednn.Executable, n: int, weights: Any) -> float:
    """Its time at n, over that of the graph tuned for n alone."""
    graph = sized.graph.at(n=n)
    inputs = tensors_for(graph, "input")
    tuned = sednn.compile(graph, sized.device, cache_directory="").bind(weights)
    runs = {"named": sized.record(**inputs), "tuned": tuned.record(**inputs)}
    torch.testing.assert_close(
        runs["named"](),
        runs["tuned"](),
        rtol=0.05,
        atol=0.05 * runs["tuned"]().abs().max().item(),
    )
    times = {who: statistics.median(x) for who, x in time_interleaved(runs).items()}
    return times["named"] / times["tuned"]


def measure(text: str, device: sednn.Device, lengths: list[int], timed: int) -> str:
    text = f"size n in [{LEAST},{MOST}] example {EXAMPLE}\n{text}"
    sized = sednn.compile(text, device, cache_directory="")
    weights = tensors_for(sized.graph, "weight") if timed else None
    sized = sized.bind(weights) if weights else sized
    seconds, compiling = [], 0
    for n in lengths:
        began = time.perf_counter()
        compiling += sized.at({"n": n}).kernels_compiled > 0
        seconds.append(time.perf_counter() - began)
    line = f"{statistics.median(seconds) * 1e3:.1f} ms; {compiling} of {len(lengths)} compile"
    if ratios := [slowdown(sized, n, weights) for n in lengths[:timed]]:
        line += f"; {statistics.geometric_mean(ratios):.2f} of tuned, at worst {max(ratios):.2f}"
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", default="cuda", help="h200 needs no GPU, and runs nothing"
    )
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    device, dice = sednn.open_device(flags.device), random.Random(flags.seed)
    drawn = (round(log_uniform(dice, LEAST, MOST)) for _ in range(200))
    lengths = list(dict.fromkeys(drawn))[:100]
    timed = 4 if flags.device.startswith("cuda") else 0
    for name, text in GRAPHS.items():
        print(f"{name:14} {measure(text, device, lengths, timed)}", flush=True)


if __name__ == "__main__":
    main()
