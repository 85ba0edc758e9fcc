"""Pickles FX graphs with their traced values, for this build of sednn and PyTorch.

`torch.fx`'s own pickling takes neither a region as a target, nor nodes that refer to
other nodes through their `meta`, as an attention's do.
"""

import functools
import hashlib
import io
import operator
import pathlib
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import _disable_current_modes

import sednn
from sednn.torch import layouts

_DIGEST_BYTES = hashlib.sha256().digest_size
_SWITCHES = ("backends.cudnn.conv", "backends.cuda.matmul")


@functools.cache
def build_digest() -> bytes:
    """Of both versions, and of sednn's Python source and native module."""
    root = pathlib.Path(sednn.__file__).parent
    digest = hashlib.sha256(f"{sednn.__version__} {torch.__version__}".encode())
    for path in (*sorted(root.rglob("*.py")), pathlib.Path(sednn._native.__file__)):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.digest()


def dumps(value: Any, with_meta: bool = False) -> bytes:
    """With `with_meta`, nodes keep their traced values and sednn's own marks."""
    stream = io.BytesIO()
    with _disable_current_modes():
        _Pickler(stream, with_meta).dump(value)
    body = build_digest() + stream.getvalue()
    return hashlib.sha256(body).digest() + body


def loads(data: bytes) -> Any:
    """Raises `InvalidArgumentError` if it is damaged, or comes from another build."""
    checksum, body = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
    if hashlib.sha256(body).digest() != checksum:
        raise sednn.InvalidArgumentError("the saved function is damaged")
    if not body.startswith(build_digest()):
        raise sednn.InvalidArgumentError(
            "the function was saved by another build of sednn or PyTorch; "
            "compile it again"
        )
    with _disable_current_modes():
        return pickle.loads(body[_DIGEST_BYTES:])


class _Place:
    """Stands for an earlier node among the arguments of a later one."""

    def __init__(self, index: int) -> None:
        self.index = index


class _Record(NamedTuple):
    name: str
    op: str
    target: Any
    arguments: tuple[Any, Any]
    meta: dict[str, Any]


class _Call:
    """Unpickles as the result of a call, which all that refer to it share."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, with_meta: bool) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._with_meta = with_meta
        self._mode = _Call(_new_mode)
        self._graphs: dict[Graph, tuple[_Call, dict[Node, _Place]]] = {}
        self._switches = {id(_from_torch(path)): path for path in _SWITCHES}

    def reducer_override(self, x: Any) -> Any:
        if id(x) in self._switches:
            return _from_torch, (self._switches[id(x)],)
        if isinstance(x, Node):
            nodes, places = self._nodes_of(x.graph)
            return operator.getitem, (nodes, places[x].index)
        if isinstance(x, GraphModule):
            used = (
                n.target for n in x.graph.nodes if n.op in ("get_attr", "call_module")
            )
            attributes = {name: operator.attrgetter(name)(x) for name in used}
            return _module, (attributes, self._nodes_of(x.graph)[0])
        if isinstance(x, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return _from_torch, (f"ops.{x}",)
        if isinstance(x, torch._ops.HigherOrderOperator):
            if "triton" in x.name():  # It finds its kernel in a table of this process.
                raise pickle.PicklingError("it calls a Triton kernel")
            return _from_torch, (f"ops.higher_order.{x.name()}",)
        if isinstance(x, FakeTensor):
            return self._reduce_fake(x)
        if isinstance(x, layouts.SYMBOLS):
            return self._reduce_symbol(x)
        return NotImplemented

    def _nodes_of(self, graph: Graph) -> tuple[_Call, dict[Node, _Place]]:
        if graph not in self._graphs:
            places = {node: _Place(i) for i, node in enumerate(graph.nodes)}
            records = [self._record_of(node, places) for node in places]
            self._graphs[graph] = _Call(_nodes, records), places
        return self._graphs[graph]

    def _record_of(self, node: Node, places: dict[Node, _Place]) -> _Record:
        arguments = torch.fx.node.map_arg((node.args, node.kwargs), places.__getitem__)
        meta = {
            key: value
            for key, value in node.meta.items()
            if self._with_meta and (key == "val" or key.startswith("sednn_"))
        }
        return _Record(node.name, node.op, node.target, arguments, meta)

    def _reduce_fake(self, x: FakeTensor) -> tuple[Any, ...]:
        if not self._with_meta:
            raise pickle.PicklingError("it has a constant without values")
        if x.layout != torch.strided or None in layouts.hints((*x.shape, *x.stride())):
            return type(None), ()  # No region reads such a tensor.
        return _fake, (self._mode, tuple(x.shape), x.stride(), x.dtype, x.device)

    def _reduce_symbol(self, x: Any) -> tuple[Any, ...]:
        node, sizes = x.node, x.node.shape_env
        symbols = [
            (s, sizes.backed_var_to_val.get(s), sizes.var_to_range.get(s))
            for s in node.expr.free_symbols
        ]
        return _symbol, (
            self._mode,
            type(x),
            node.expr,
            node.pytype,
            node.hint,
            symbols,
        )


def _from_torch(path: str) -> Any:
    return operator.attrgetter(path)(torch)


def _nodes(records: Sequence[_Record]) -> list[Node]:
    graph = Graph()
    nodes: list[Node] = []
    for name, op, target, arguments, meta in records:
        args, kwargs = torch.fx.node.map_aggregate(
            arguments, lambda x: nodes[x.index] if isinstance(x, _Place) else x
        )
        nodes.append(graph.create_node(op, target, args, kwargs, name))
        nodes[-1].meta = meta
    return nodes


def _module(attributes: dict[str, Any], nodes: Sequence[Node]) -> GraphModule:
    return GraphModule(attributes, nodes[0].graph)


def _new_mode() -> FakeTensorMode:
    return FakeTensorMode(shape_env=ShapeEnv())


def _fake(
    mode: FakeTensorMode,
    dims: Sequence[Any],
    strides: Sequence[Any],
    dtype: torch.dtype,
    device: torch.device,
) -> FakeTensor:
    with mode.shape_env.suppress_guards():
        meta = torch.empty_strided(dims, strides, dtype=dtype, device="meta")
    return FakeTensor(mode, meta, device)


def _symbol(
    mode: FakeTensorMode,
    kind: Any,
    expression: Any,
    number_type: type,
    hint: Any,
    symbols: Sequence[tuple[Any, Any, Any]],
) -> Any:
    """`symbols` has each free symbol, with its traced value and its range, or None."""
    sizes = mode.shape_env
    for symbol, value, bounds in symbols:
        if value is not None:
            sizes.backed_var_to_val[symbol] = value
        if bounds is not None:
            sizes.var_to_range[symbol] = bounds
    return kind(SymNode(expression, sizes, number_type, hint))
