"""`torch.compile(backend="sednn")`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule, Node

import sednn
from sednn.torch import (
    aten,  # noqa: F401 (It registers the rules.)
    tangents,
)
from sednn.torch.dynamo.decompositions import DECOMPOSITIONS
from sednn.torch.dynamo.nodes import mutates, uses_streams
from sednn.torch.dynamo.partition import Fallback, Stitched, stitch
from sednn.torch.dynamo.rewrites import rewrite
from sednn.torch.dynamo.saving import split_passes
from sednn.torch.dynamo.unused_results import UnusedResults
from sednn.torch.dynamo.versions import trace_unsafe_views
from sednn.torch.dynamo.whole_ops import keep_whole

# The options of `sednn.compile` that suit a whole model.
_COMPILE_OPTIONS = (
    "tuning",
    "tuning_budget",
    "deterministic",
    "allow_tf32",
    "strict_numerics",
    "workspace_limit",
    "cache_directory",
    "require_cached",
    "dynamic_shapes",
    "engines",
)
# Every mode replays the calls that repeat.
_MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "lite": {},
    "reduce-overhead": {},
    "max-autotune": {"tuning": "full"},
    "max-autotune-no-cudagraphs": {"tuning": "full"},
}


class Compiler:
    """Takes one of Dynamo's graphs through AOTAutograd, and each pass through sednn."""

    def __init__(
        self,
        options: Mapping[str, Any],
        observer: Callable[[Stitched, bool], None] | None = None,
    ) -> None:
        """`observer` sees each pass, and whether it is a backward one."""
        self._observer = observer
        known = ("strict", "freeze", *_COMPILE_OPTIONS)
        for name in options.keys() - known:
            raise sednn.InvalidArgumentError(
                f"the sednn backend has no option {name}; there are {', '.join(known)}"
            )
        self._strict = options.get("strict", False)
        self._freeze = options.get("freeze", False)
        self._options: Any = {k: v for k, v in options.items() if k in _COMPILE_OPTIONS}

    def __call__(self, module: GraphModule, inputs: Sequence[Any]) -> Any:
        if uses_streams(module):
            self._leave_to_pytorch(module)
        if not (tangents.are_possible() or tangents.are_made_in(module)):
            keep_whole(module)
            trace_unsafe_views(module)
        unused = UnusedResults()
        call = aot_autograd(
            inference_compiler=self._compile_inference,
            fw_compiler=self._compile_forward,
            bw_compiler=functools.partial(self._compile_backward, unused),
            partition_fn=functools.partial(self._split_passes, unused),
            decompositions=DECOMPOSITIONS,
            keep_inference_input_mutations=True,
        )(module, inputs)
        return unused.around_call(call)

    def _leave_to_pytorch(self, module: GraphModule) -> None:
        """Runs the frame eagerly: a traced graph has one stream, which breaks events."""
        fallback = Fallback("the whole function", "uses streams or events", "")
        stitched = Stitched(module, [], [fallback])
        if self._observer:
            self._observer(stitched, False)
        self._finish(stitched)
        raise torch._dynamo.exc.SkipFrame(str(fallback))

    def _split_passes(
        self, unused: UnusedResults, joint: GraphModule, *args: Any, **kwargs: Any
    ) -> Any:
        rewrite(joint)
        forward, backward = split_passes(joint, *args, **kwargs)
        unused.notice(backward)
        if self._observer:  # AOTAutograd compiles a backward only when it runs.
            self._observer(stitch(backward, self._options), True)
        return forward, backward

    def _compile_inference(self, module: GraphModule, inputs: Sequence[Any]) -> Any:
        rewrite(module)
        frozen = _state_of(module) if self._freeze else frozenset()
        return self._compile_forward(module, inputs, frozen)

    def _compile_forward(
        self,
        module: GraphModule,
        _: Sequence[Any],
        frozen: frozenset[Node] = frozenset(),
    ) -> Any:
        stitched = stitch(module, self._options, frozen)
        if self._observer:
            self._observer(stitched, False)
        return self._finish(stitched)

    def _compile_backward(
        self, unused: UnusedResults, module: GraphModule, _: Sequence[Any]
    ) -> Any:
        call = self._finish(stitch(module, self._options))
        return unused.around_backward(module, call)

    def _finish(self, stitched: Stitched) -> Any:
        if self._strict and stitched.fallbacks:
            listed = "".join(f"\n  {x}" for x in dict.fromkeys(stitched.fallbacks))
            raise sednn.UnsupportedError(
                f"strict is set, but PyTorch would run{listed}"
            )
        call: Any = functools.partial(stitched.module.forward)
        call._boxed_call = True
        return call


def _state_of(module: GraphModule) -> frozenset[Node]:
    """The inputs that are parameters or buffers, and that the graph only reads."""
    inputs = module.graph.find_nodes(op="placeholder")
    static = torch._guards.TracingContext.get().fw_metadata.static_input_indices
    written = {node.args[0] for node in filter(mutates, module.graph.nodes)}
    return frozenset(inputs[i] for i in static) - written


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str = "default",
    options: Mapping[str, Any] | None = None,
) -> Any:
    """What `torch.compile(model, backend="sednn")` calls. docs/pytorch.md has its options."""
    if mode not in _MODES:
        raise sednn.InvalidArgumentError(
            f"the sednn backend has no mode {mode}; there are {', '.join(_MODES)}"
        )
    return Compiler({**_MODES[mode], **(options or {})})(module, inputs)
