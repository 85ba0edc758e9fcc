"""Turns a model's forward into one sednn graph, which runs without PyTorch."""

import copy
import dataclasses
import inspect
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ConstraintViolationError
from torch.utils._pytree import tree_map_only

import sednn
from sednn.builder import Value
from sednn.torch.dynamo.compiler import edit_for_tracing
from sednn.torch.dynamo.decompositions import DECOMPOSITIONS
from sednn.torch.dynamo.exported_sizes import DynamicShapes, ExportedSizes
from sednn.torch.dynamo.literals import literal
from sednn.torch.dynamo.nodes import mutates
from sednn.torch.dynamo.partition import listed, stitch
from sednn.torch.dynamo.rewrites import rewrite
from sednn.torch.dynamo.translator import Translator, type_name

# These may be among a call's arguments, and keep their values in the graph.
_FIXED = (bool, int, float, str, torch.dtype, torch.device)


def export(
    model: torch.nn.Module,
    /,
    *inputs: Any,
    dynamic_shapes: DynamicShapes | None = None,
    **named: Any,
) -> sednn.Graph:
    """The graph of this call of `model`, without gradients.

    `dynamic_shapes` gives axes named sizes, as `{"x": {0: torch.export.Dim("batch")}}`.

    Weights have their names in the `state_dict`, inputs those of the parameters of
    `forward`, and outputs their keys in the result. Any other tensor that the model
    holds becomes a constant. It calls the model once, on copies of the inputs.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"export takes a torch.nn.Module, got {type(model).__name__}")
    inputs, named = tree_map_only(Tensor, _fresh, (inputs, named))
    given = dict(_arguments(model, inputs, named))
    sizes = ExportedSizes(dynamic_shapes or {}, given)
    trace = _Trace(model)
    result = trace.run(inputs, named)
    t = _Exporter(trace, given, model.state_dict(keep_vars=True), sizes)
    graph = t.export(dict(_tensors(result, "" if _has_keys(result) else "output")))
    sizes.check_ranges(graph)
    return graph


def _fresh(x: Tensor) -> Tensor:
    """Tensors are told apart by identity, so each argument needs its own."""
    return x.detach().clone(memory_format=torch.contiguous_format)


def _arguments(
    model: torch.nn.Module, inputs: Sequence[Any], named: Mapping[str, Any]
) -> Iterator[tuple[str, Tensor]]:
    """In the order of the call."""
    signature = inspect.signature(model.forward)
    by_place = signature.bind_partial(*inputs).arguments
    for name, value in (*by_place.items(), *named.items()):
        yield from _tensors(value, name, _FIXED)


def _has_keys(x: Any) -> bool:
    return (
        isinstance(x, Mapping) or hasattr(x, "_fields") or dataclasses.is_dataclass(x)
    )


def _tensors(
    x: Any, name: str, skipped: tuple[type, ...] = ()
) -> Iterator[tuple[str, Tensor]]:
    """The tensors inside x, named by their paths, such as `hidden_states.2`."""
    if isinstance(x, Tensor):
        yield name, x
    elif _has_keys(x) or isinstance(x, list | tuple):
        for key, item in _items(x):
            yield from _tensors(item, f"{name}.{key}" if name else str(key), skipped)
    elif x is not None and not isinstance(x, skipped):
        hint = "; pass use_cache=False" if name == "past_key_values" else ""
        raise sednn.UnsupportedError(
            f"export: {name} is of the type {type(x).__name__}, but a graph's inputs and outputs "
            f"are tensors{hint}"
        )


def _items(x: Any) -> list[tuple[Any, Any]]:
    if isinstance(x, Mapping):
        return list(x.items())
    if dataclasses.is_dataclass(x):
        return [(f.name, getattr(x, f.name)) for f in dataclasses.fields(x)]
    return list(zip(getattr(x, "_fields", range(len(x))), x, strict=True))


class _Trace:
    """The ATen graph of one call, and the real tensors at its inputs and outputs."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.model = model
        self.module: GraphModule = None
        self.inputs: dict[Node, Any] = {}  # A size is a number.
        self.outputs: dict[Tensor, Node] = {}

    def run(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> Any:
        def call(model: torch.nn.Module) -> Any:
            return model(*inputs, **named)

        traced = torch.compile(call, backend=self._take, fullgraph=True, dynamic=False)
        try:
            with torch.no_grad():
                result = traced(self.model)
        except torch._dynamo.exc.BackendCompilerFailed as error:
            if isinstance(error.inner_exception, sednn.Error):
                raise error.inner_exception from None
            raise
        except (torch._dynamo.exc.Unsupported, torch._dynamo.exc.UserError) as error:
            raise sednn.UnsupportedError(
                f"export: the model does not trace as one graph: {error}"
            ) from error
        except ConstraintViolationError as error:
            raise sednn.UnsupportedError(
                f"export: the model fixes a size of dynamic_shapes: {error}"
            ) from error
        finally:
            torch._dynamo.eval_frame.remove_from_cache(call)
        if self.module is None:
            raise sednn.UnsupportedError("export: the model computes nothing")
        return result

    def _take(self, module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        """Dynamo's backend. The graph runs eagerly, so the model may keep its results."""
        eager = copy.deepcopy(module)
        aot_autograd(
            fw_compiler=self._keep,
            decompositions=DECOMPOSITIONS,
            keep_inference_input_mutations=True,
        )(edit_for_tracing(module), inputs)
        graph = self.module.graph
        held = (*module.parameters(), *module.buffers())
        places = graph.find_nodes(op="placeholder")
        results = graph.output_node().args[0]
        expected = len(held) + len(inputs), len(module.graph.output_node().args[0])
        if (len(places), len(results)) != expected:
            raise sednn.UnsupportedError(
                "export: the model changes the sizes of a tensor in place, or has "
                "tensor subclasses"
            )
        self.inputs = dict(zip(places, (*held, *inputs), strict=True))
        self._refuse_writes_to_state()

        def run(*arguments: Any) -> Any:
            # An op may return its very operand, but each result needs its own identity.
            found = tree_map_only(Tensor, Tensor.detach, eager(*arguments))
            self.outputs = dict(zip(found, results, strict=True))
            return found

        return run

    def _keep(self, module: GraphModule, _: Sequence[Any]) -> Any:
        rewrite(module)
        if fallbacks := stitch(module, {}).fallbacks:
            raise sednn.UnsupportedError(
                f"export: only PyTorch can run{listed(fallbacks)}"
            )
        self.module = module
        return torch._functorch.aot_autograd.make_boxed_func(module)

    def _refuse_writes_to_state(self) -> None:
        state = (*self.model.named_parameters(), *self.model.named_buffers())
        names = {x: name for name, x in state}
        for node in filter(mutates, self.module.graph.nodes):
            if name := names.get(self.inputs[node.args[0]]):
                raise sednn.UnsupportedError(
                    f"export: the model writes to {name}, but a graph's weights are "
                    "fixed; call model.eval() first"
                )


class _Exporter(Translator):
    raises = False

    def __init__(
        self,
        trace: _Trace,
        given: Mapping[str, Tensor],
        state: Mapping[str, Any],
        sizes: ExportedSizes,
    ) -> None:
        self._trace = trace
        # Of tied weights the first name counts, which is the one that checkpoints keep.
        entries = reversed(list(state.items()))
        self._weights = {x: name for name, x in entries if isinstance(x, Tensor)}
        self._arguments = {x: name for name, x in given.items()}
        tensors = {node: x for node, x in trace.inputs.items() if isinstance(x, Tensor)}
        frozen = (node for node, x in tensors.items() if x in self._weights)
        on_gpu = (x.device for x in tensors.values() if x.is_cuda)
        device = next(on_gpu, torch.device("cpu"))
        super().__init__(device, self._real, frozenset(frozen))
        sizes.declare(self)
        self._by_symbol = sizes.symbols(trace.inputs)
        self._known = {
            x: self.input(name, type_name(x.dtype), sizes.dims_of(x))
            for name, x in given.items()
        }

    def export(self, results: Mapping[str, Tensor]) -> sednn.Graph:
        nodes = list(self._trace.module.graph.nodes)
        for node in nodes:
            if node.op == "call_function":
                self.translate(node)
        for name, x in results.items():
            node = self._trace.outputs.get(x)
            self.output(name, self._value(x) if node is None else self.value_of(node))
        for node in filter(mutates, nodes):
            target = self._arguments.get(self._real(node.args[0]))
            if target is None:
                raise sednn.UnsupportedError(
                    "export: the model writes to a tensor that is no argument of the call"
                )
            self.output(target, self.values[node], aliases=target)
        return self.build()

    def _real(self, node: Node) -> Any:
        if node.op == "get_attr":
            return operator.attrgetter(node.target)(self._trace.module)
        return self._trace.inputs[node]

    def _admit(self, node: Node, given: Any) -> Any:
        if not isinstance(given, Tensor):
            return self._by_symbol[str(node.meta["val"])]
        self.sources[node.name] = node
        return self._value(given)

    def _value(self, x: Tensor) -> Value:
        if x not in self._known:
            self._known[x] = self._held(x)
        return self._known[x]

    def _held(self, x: Tensor) -> Value:
        """A tensor that is not an argument."""
        dtype = type_name(x.dtype)
        if x.numel() == 0:
            return self.full(x.shape, 0, dtype)
        if name := self._weights.get(x):
            return self.weight(name, dtype, x.shape, x.stride())
        if isinstance(x, torch.nn.Parameter):
            raise sednn.UnsupportedError(
                f"export: a parameter of {list(x.shape)} is not in the state_dict"
            )
        names = (name for name, y in self._trace.model.named_buffers() if y is x)
        return literal(self, next(names, f"a tensor of {list(x.shape)}"), x)
