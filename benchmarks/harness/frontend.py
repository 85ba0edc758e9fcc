"""cudnn-frontend as a peer, with the fastest of all the plans that it lists."""

import contextlib
import functools
import importlib.util
import statistics
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from benchmarks.harness.figures import NOT_INSTALLED
from benchmarks.harness.timing import capture, time_interleaved

TYPES = {
    torch.float32: "FLOAT",
    torch.bfloat16: "BFLOAT16",
    torch.float16: "HALF",
    torch.uint8: "BOOLEAN",  # A mask, of a bit per element.
    torch.float8_e4m3fn: "FP8_E4M3",
    torch.int32: "INT32",
}


def cudnn() -> Any:
    """Imported on first use, so that the other peers run without it."""
    return importlib.import_module("cudnn")


def require() -> None:
    """Ends a program that has no other peer, if this one is missing."""
    if not importlib.util.find_spec("cudnn"):
        sys.exit(f"The only peer, nvidia-cudnn-frontend, {NOT_INSTALLED}")


def data_type(dtype: torch.dtype) -> Any:
    return getattr(cudnn().data_type, TYPES[dtype])


@functools.cache
def handle() -> int:
    return int(cudnn().create_handle())


class Graph:
    """A `pygraph` with the tensors that it runs on."""

    def __init__(self, dtype: torch.dtype) -> None:
        wide = data_type(torch.float32)
        self.nodes = cudnn().pygraph(
            io_data_type=data_type(dtype),
            intermediate_data_type=wide,
            compute_data_type=wide,
            handle=handle(),
        )
        self._tensors: dict[Any, torch.Tensor] = {}

    def input(self, x: torch.Tensor, dims: Sequence[int] = (), **options: Any) -> Any:
        """`dims` are those of a ragged tensor, whose strides x gives."""
        value = self.nodes.tensor(
            list(dims or x.shape), list(x.stride()), data_type(x.dtype), **options
        )
        self._tensors[value] = x
        return value

    def number(self, x: float, rank: int = 4) -> Any:
        return self.input(torch.full([1] * rank, x), is_pass_by_value=True)

    def output(self, value: Any, x: torch.Tensor, dims: Sequence[int] = ()) -> Any:
        value.set_output(True).set_data_type(data_type(x.dtype))
        value.set_dim(list(dims or x.shape)).set_stride(list(x.stride()))
        self._tensors[value] = x
        return value

    def _list_plans(self) -> None:
        graph = self.nodes
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([cudnn().heur_mode.A, cudnn().heur_mode.FALLBACK])
        graph.check_support()

    def untuned(self) -> Callable[[], tuple[()]]:
        self._list_plans()
        self.nodes.build_plan_at_index(0)
        return self._runner(0)

    def _build_all(self) -> list[int]:
        """Gives the indices of the plans that build."""
        self._list_plans()
        built = []
        for index in range(self.nodes.get_execution_plan_count()):
            with contextlib.suppress(cudnn().cudnnGraphNotSupportedError, RuntimeError):
                self.nodes.build_plan_at_index(index)
                built.append(index)
        return built

    def tuned(self) -> Callable[[], tuple[()]]:
        plans = {str(index): self._runner(index) for index in self._build_all()}
        times = time_interleaved(
            {name: capture(plan)[0] for name, plan in plans.items()}, rounds=7
        )
        return plans[min(times, key=lambda name: statistics.median(times[name]))]

    def _runner(self, index: int) -> Callable[[], tuple[()]]:
        size = self.nodes.get_workspace_size_plan_at_index(index)
        workspace = torch.empty(size + 1, dtype=torch.uint8, device="cuda")
        return functools.partial(self._execute, index, workspace)

    def _execute(self, index: int, workspace: torch.Tensor) -> tuple[()]:
        cudnn().set_stream(
            handle=handle(), stream=torch.cuda.current_stream().cuda_stream
        )
        self.nodes.execute_plan_at_index(self._tensors, workspace, index, handle())
        return ()


def peer(
    graphs: Sequence[Graph], *results: torch.Tensor
) -> Callable[[], tuple[torch.Tensor, ...]]:
    plans = [graph.tuned() for graph in graphs]

    def run() -> tuple[torch.Tensor, ...]:
        for plan in plans:
            plan()
        return results

    return run
