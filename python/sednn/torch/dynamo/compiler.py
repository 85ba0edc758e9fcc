"""`torch.compile(backend="sednn")`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

import sednn
from sednn.torch import (
    aten,  # noqa: F401 (It registers the rules.)
    tangents,
)
from sednn.torch.dynamo import caching, floats, unused_results
from sednn.torch.dynamo.compiled_pass import CompiledPass
from sednn.torch.dynamo.decompositions import DECOMPOSITIONS
from sednn.torch.dynamo.nodes import mutates, uses_streams
from sednn.torch.dynamo.partition import Fallback, Stitched, listed, stitch
from sednn.torch.dynamo.rewrites import rewrite
from sednn.torch.dynamo.saving import split_passes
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
# A key of a forward's `meta`: whether its backward has optional tangents.
_TAKES_NONE = "sednn_backward_takes_none"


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
        settings = {"strict": self._strict, "freeze": self._freeze, **self._options}
        # An observer must see the passes being made.
        tag = None if self._observer else caching.tag_for(module, inputs, settings)
        # An entry has guards for integers alone. A saved function has all of Dynamo's.
        is_entry = tag is not None and not caching.is_ahead_of_time()
        unguarded = floats.symbols_in(module) if is_entry else frozenset()
        # A saved function holds only `call`, with executables for dense tangents.
        spares_zeros = not caching.is_ahead_of_time() and unused_results.has_several(
            module
        )
        call = caching.compile_graph(
            module,
            inputs,
            edit_for_tracing,
            tag,
            inference_compiler=functools.partial(self._compile_inference, unguarded),
            fw_compiler=functools.partial(self._compile_forward, unguarded),
            bw_compiler=self._compile_backward,
            partition_fn=self._split_passes,
            decompositions=DECOMPOSITIONS,
            keep_inference_input_mutations=True,
        )
        return unused_results.without_zeros(call) if spares_zeros else call

    def _leave_to_pytorch(self, module: GraphModule) -> None:
        """Runs the frame eagerly: a traced graph has one stream, which breaks events."""
        fallback = Fallback("the whole function", "uses streams or events", "")
        stitched = Stitched(module, [], [fallback])
        if self._observer:
            self._observer(stitched, False)
        if refusal := self._refusal(stitched):
            raise sednn.UnsupportedError(refusal)
        raise torch._dynamo.exc.SkipFrame(str(fallback))

    def _split_passes(self, joint: GraphModule, *args: Any, **kwargs: Any) -> Any:
        rewrite(joint)
        forward, backward = split_passes(joint, *args, **kwargs)
        forward.meta[_TAKES_NONE] = bool(unused_results.optional_tangents(backward))
        if self._observer:  # AOTAutograd may compile a backward only when it runs.
            self._observer(stitch(backward, self._options), True)
        return forward, backward

    def _compile_inference(
        self, unguarded: frozenset[Any], module: GraphModule, inputs: Sequence[Any]
    ) -> Any:
        rewrite(module)
        frozen = _state_of(module) if self._freeze else frozenset()
        return self._compile_forward(unguarded, module, inputs, frozen)

    def _compile_forward(
        self,
        unguarded: frozenset[Any],
        module: GraphModule,
        _: Sequence[Any],
        frozen: frozenset[Node] = frozenset(),
    ) -> Any:
        stitched = stitch(module, self._options, frozen)
        if self._observer:
            self._observer(stitched, False)
        if refusal := self._refusal(stitched):
            raise sednn.UnsupportedError(refusal)
        # No backward writes to a saved tensor. If it might, AOTAutograd would refuse
        # `retain_graph` for one that was compiled before its first call.
        torch._guards.TracingContext.get().fw_metadata.bw_donated_idxs = []
        return CompiledPass(
            _prepared(stitched),
            backward_takes_none=module.meta.get(_TAKES_NONE, False),
            is_savable=not (unguarded and floats.are_guarded(unguarded)),
        )

    def _compile_backward(self, module: GraphModule, _: Sequence[Any]) -> Any:
        stitched = stitch(module, self._options)
        # It is compiled with the forward, but only a call shows that it is needed.
        refusal = self._refusal(stitched)
        if refusal and caching.is_ahead_of_time():
            raise sednn.UnsupportedError(refusal)
        optional = unused_results.optional_tangents(module)
        return CompiledPass(_prepared(stitched), optional, refusal)

    def _refusal(self, stitched: Stitched) -> str:
        if not (self._strict and stitched.fallbacks):
            return ""
        return f"strict is set, but PyTorch would run{listed(stitched.fallbacks)}"


def edit_for_tracing(module: GraphModule) -> GraphModule:
    """Edits Dynamo's graph in place, for AOTAutograd to trace."""
    if not (tangents.are_possible() or tangents.are_made_in(module)):
        keep_whole(module)
        trace_unsafe_views(module)
    return module


def _prepared(stitched: Stitched) -> Stitched:
    if caching.is_ahead_of_time():
        for region in stitched.regions:
            region.prepare()
    return stitched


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
