"""The host's time for one launch from Python, beside cudnn-frontend's `execute`.

The graphs are those of launch_cost.cc, and one script builds them in both packages.
No launch has the workspace of an earlier one, or sednn would replay a recording of it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

import sednn.frontend
from benchmarks.harness import figures, frontend
from benchmarks.harness.checks import check
from benchmarks.harness.timing import wall_microseconds
from benchmarks.harness.workload import normal

ROUNDS, BURST = 200, 32  # Short bursts, so that a full queue never holds a launch up.
ATTENTION: dict[str, Any] = {"attn_scale": 0.125, "use_causal_mask": True}
ALIGNMENT = 256  # Of a workspace.

Tensors = Sequence[torch.Tensor]
# From the package, its graph and the inputs to the outputs, which are like those inputs.
Nodes = Callable[..., Sequence[Any]]


def workloads() -> dict[str, tuple[Tensors, Nodes]]:
    images = [
        normal(*dims).contiguous(memory_format=torch.channels_last)
        for dims in ([8, 64, 28, 28], [64, 64, 3, 3])
    ]
    heads = [normal(2, 4, 256, 64) for _ in range(5)]
    epsilon = torch.full([1] * 4, 1e-5)
    return {
        "convolution": (
            images,
            lambda _, g, x, w: [g.conv_fprop(x, w, [1, 1], [1, 1], [1, 1])],
        ),
        "matmul": (
            [normal(1, 512, 512), normal(1, 512, 512)],
            lambda _, g, a, b: [g.matmul(a, b)],
        ),
        "rms_norm": (
            [normal(512, 1024, 1, 1), normal(1, 1024, 1, 1), epsilon],
            lambda package, g, x, scale, epsilon: g.rmsnorm(
                package.norm_forward_phase.INFERENCE, x, scale, epsilon=epsilon
            )[:1],
        ),
        "attention": (
            heads[:3],
            lambda _, g, *qkv: g.sdpa(*qkv, generate_stats=False, **ATTENTION)[:1],
        ),
        "attention_backward": (
            [*heads, normal(2, 4, 256, 1).float() + 6],
            lambda _, g, *inputs: g.sdpa_backward(*inputs, **ATTENTION),
        ),
    }


def prepare(
    package: Any, inputs: Tensors, nodes: Nodes
) -> tuple[Callable[[], None], Tensors]:
    handle, wide = package.create_handle(), package.data_type.FLOAT
    graph = package.pygraph("launch", package.data_type.BFLOAT16, wide, wide, handle)
    pack = {graph.tensor_like(x): x for x in inputs}
    outputs = []
    for value, x in zip(nodes(package, graph, *pack), inputs, strict=False):
        value.set_output(True).set_dim(list(x.shape)).set_stride(list(x.stride()))
        pack[value] = torch.full_like(x, torch.nan)
        outputs.append(pack[value])
    graph.build([package.heur_mode.A])
    size, launches = graph.get_workspace_size() + 1, ROUNDS * BURST + 1
    memory = inputs[0].new_empty(size + launches * ALIGNMENT, dtype=torch.uint8)
    workspaces = iter(memory.unfold(0, size, ALIGNMENT).unbind())

    def launch() -> None:
        graph.execute(pack, next(workspaces), handle)

    launch()
    return launch, outputs


def main() -> None:
    costs = figures.Costs(
        figures.argument_parser(__doc__).parse_args().json, "A launch"
    )
    frontend.require()
    for name, workload in workloads().items():
        ours, got = prepare(sednn.frontend, *workload)
        theirs, want = prepare(frontend.cudnn(), *workload)
        check(got, [y.float() for y in want])
        samples: dict[Callable[[], None], list[float]] = {ours: [], theirs: []}
        for launch in [*samples] * ROUNDS:
            torch.cuda.synchronize()
            samples[launch].append(wall_microseconds(launch, BURST, wait=lambda: None))
        by_name = {"sednn": samples[ours], "cudnn-frontend": samples[theirs]}
        costs.add(f"python_launch_{name}", torch.cuda.get_device_name(), by_name)


if __name__ == "__main__":
    main()
