"""`Graph`: a `pygraph` that takes PyTorch's tensors, builds itself, and is called."""

from __future__ import annotations

import collections
import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, Literal

from sednn import dtypes
from sednn._native import Tensor, dtype_of, heur_mode
from sednn.frontend import handles
from sednn.frontend.errors import UsageError
from sednn.frontend.launcher import uid_of
from sednn.frontend.recorder import Recorder
from sednn.frontend.stages import pygraph

# A tensor, its name, its uid, the array that it was made from, or "node::argument".
TensorKey = Any

_QUERIES = {
    "executable",
    "get_workspace_size",
    "get_workspace_size_plan_at_index",
    "query_tensor_attributes_of_uid",
    "serialize",
    "deserialize",
}


class Graph:
    """In a `with` block it has `pygraph`'s nodes, which here take arrays too.

    Leaving the block builds it. Call it with a dict of arrays, to which it adds the
    outputs that are missing, or with arrays in the order of `inputs`. With the handle
    "auto" it runs on PyTorch's current stream. Other keywords go to `pygraph`.
    """

    def __init__(
        self,
        *,
        handle: int | Literal["auto"] | None = None,
        inputs: Sequence[TensorKey] | None = None,
        outputs: Sequence[TensorKey] | None = None,
        heuristics: Sequence[heur_mode] | None = None,
        workspace_alloc: bool = True,
        **kwargs: Any,
    ) -> None:
        self._follows_torch = handle == "auto"
        self._graph = pygraph(
            handle=None if isinstance(handle, str) else handle, **kwargs
        )
        self._heuristics = heuristics or [heur_mode.A, heur_mode.FALLBACK]
        self._allocates_workspace = workspace_alloc
        self._workspace: Any = None
        self._is_built = False
        self._counts: collections.Counter[str] = collections.Counter()
        self._node_names: set[str] = set()
        # By `id`. Each array is kept until the build, so that no other takes its id.
        self._arrays: dict[int, tuple[Any, Tensor]] = {}
        self._labels: dict[Tensor, list[str]] = {}  # As "conv::image" or "conv::Y".
        self._results: set[Tensor] = set()
        self._inputs: list[Tensor] = []
        self._outputs: list[Tensor] = []
        self._signature: tuple[Sequence[TensorKey], Sequence[TensorKey]] | None = None
        if inputs or outputs:
            self.set_io_tuples(inputs or [], outputs or [])

    def __enter__(self) -> Graph:
        if self._is_built:
            raise UsageError("the graph is built already")
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            return
        self._graph.build(self._heuristics)
        self._is_built = True
        if self._allocates_workspace:
            size = self._graph.get_workspace_size()
            self._workspace = self._empty([size], [1], "u8")
        if self._signature:
            self.set_io_tuples(*self._signature)
        self._arrays = {key: (None, t) for key, (_, t) in self._arrays.items()}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        method = getattr(self._graph, name)
        if name in _QUERIES:
            return method
        if name in vars(pygraph):
            raise UsageError(f"Graph builds and runs itself; for {name}, use pygraph")
        if name in vars(Recorder):
            return lambda *args, **keywords: self._known(method(*args, **keywords))
        return functools.partial(self._add_node, name, method)

    def set_io_tuples(
        self, inputs: Sequence[TensorKey], outputs: Sequence[TensorKey]
    ) -> None:
        """Gives the order of a call's arguments and results."""
        if not isinstance(inputs, list | tuple) or not isinstance(
            outputs, list | tuple
        ):
            raise UsageError("inputs and outputs must be lists or tuples")
        self._signature = (inputs, outputs)
        if not self._is_built:
            return
        taken, given = list(map(self._find, inputs)), list(map(self._find, outputs))
        listed = collections.Counter(taken + given)
        for tensor, count in listed.items():
            if count > 1 or tensor.get_is_virtual():
                raise UsageError(
                    f"{self._label(tensor)} is virtual, or is listed twice"
                )
        for tensor in self._needed():
            if tensor not in listed:
                raise UsageError(
                    f"{self._label(tensor)} is in neither inputs nor outputs"
                )
        self._inputs, self._outputs, self._signature = taken, given, ((), ())

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """Keywords go to `execute`. Gives the dict, the one output, or a list of them."""
        if not self._is_built:
            raise UsageError("the graph is built when its `with` block ends")
        if len(args) == 1 and isinstance(args[0], dict):
            self._execute(self._complete(args[0]), keywords)
            return args[0]
        if self._signature is None:
            raise UsageError("give a dict, or call set_io_tuples first")
        if len(args) != len(self._inputs):
            raise UsageError(
                f"the graph takes {len(self._inputs)} inputs, got {len(args)}"
            )
        results = [self._allocate(tensor) for tensor in self._outputs]
        pack = dict(zip(self._inputs + self._outputs, (*args, *results), strict=True))
        self._execute(pack, keywords)
        return results[0] if len(results) == 1 else results

    def _known(self, tensor: Tensor, label: str | None = None) -> Tensor:
        self._labels.setdefault(tensor, []).extend([label] if label else [])
        return tensor

    def _add_node(
        self, kind: str, method: Callable[..., Any], /, *args: Any, **keywords: Any
    ) -> Any:
        name = keywords.setdefault("name", f"{kind}.{self._counts[kind]}")
        self._counts[kind] += 1
        if name in self._node_names:
            raise UsageError(f'a node has the name "{name}" already')
        self._node_names.add(name)
        results = method(
            *(self._argument(value, f"{name}::{i}") for i, value in enumerate(args)),
            **{
                key: self._argument(value, f"{name}::{key}")
                for key, value in keywords.items()
            },
        )
        for tensor in results if isinstance(results, list) else [results]:
            if tensor is not None:
                self._results.add(self._known(tensor, tensor.get_name()))
        return results

    def _argument(self, value: Any, label: str) -> Any:
        if type(value) in (tuple, list):
            return type(value)(
                self._argument(v, f"{label}::{i}") for i, v in enumerate(value)
            )
        if hasattr(value, "__dlpack__"):
            if id(value) not in self._arrays:
                self._arrays[id(value)] = (value, self._graph.tensor_like(value))
            value = self._arrays[id(value)][1]
        return self._known(value, label) if isinstance(value, Tensor) else value

    def _keys(self, tensor: Tensor) -> list[TensorKey]:
        name, uid = tensor.get_name(), uid_of(tensor)
        return [
            *self._labels[tensor],
            tensor,
            *[name] * bool(name),
            *[uid] * (uid is not None),
        ]

    def _label(self, tensor: Tensor) -> str:
        return next(iter(self._labels[tensor]), repr(tensor))

    def _find(self, key: TensorKey) -> Tensor:
        if isinstance(key, str | int | Tensor):
            for tensor in self._labels:
                if key in self._keys(tensor):
                    return tensor
        elif id(key) in self._arrays:
            return self._arrays[id(key)][1]
        raise UsageError(f"the graph has no tensor for {key!r}")

    def _needed(self) -> list[Tensor]:
        uids = {e.uid for e in self._graph._built(None).entries if e.value is None}
        return [tensor for tensor in self._labels if uid_of(tensor) in uids]

    def _complete(self, given: dict[TensorKey, Any]) -> dict[Tensor, Any]:
        pack = {}
        for tensor in self._labels:
            if keys := [key for key in self._keys(tensor) if key in given]:
                pack[tensor] = given[keys[0]]
        for tensor in self._needed():
            if tensor not in pack:
                if tensor not in self._results:
                    raise UsageError(f"the input {self._label(tensor)} is missing")
                pack[tensor] = given[self._label(tensor)] = self._allocate(tensor)
        return pack

    def _allocate(self, tensor: Tensor) -> Any:
        dtype = dtype_of(tensor.get_data_type())
        if dtype not in dtypes.FRAMEWORK_NAMES:
            raise UsageError(
                f"PyTorch has no {dtype}; give {self._label(tensor)} in a dict"
            )
        return self._empty(tensor.get_dim(), tensor.get_stride(), dtype)

    def _empty(self, dims: list[int], strides: list[int], dtype: str) -> Any:
        torch = importlib.import_module("torch")
        kind = getattr(torch, dtypes.FRAMEWORK_NAMES[dtype])
        return torch.empty_strided(
            dims, strides, dtype=kind, device=self._graph._device.name
        )

    def _execute(self, pack: dict[Tensor, Any], keywords: dict[str, Any]) -> None:
        if keywords.setdefault("workspace", self._workspace) is None:
            raise UsageError("with workspace_alloc=False, a call needs a workspace")
        device = self._graph._device
        if not self._follows_torch or "handle" in keywords or not device.is_gpu:
            return self._graph.execute(pack, **keywords)
        handle = handles.create_handle(device)
        stream = importlib.import_module("torch").cuda.current_stream(device.ordinal)
        try:
            handles.set_stream(handle, stream.cuda_stream)
            self._graph.execute(pack, handle=handle, **keywords)
        finally:
            handles.destroy_handle(handle)
