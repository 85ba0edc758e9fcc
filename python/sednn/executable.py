"""Reads and compiles graphs, and runs the result."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from sednn import _native, arrays
from sednn._native import Device, Graph, Piece, Port
from sednn.device import DeviceLike, open_device
from sednn.errors import InvalidArgumentError
from sednn.options import Allocator, CompileOptions, to_native

Path = str | os.PathLike[str]

# Room to round a workspace's address up.
WORKSPACE_SLACK = _native.WORKSPACE_ALIGNMENT - 1

_KEPT_SIZES = 128


def with_slack(size: int) -> int:
    """The bytes that hold a workspace of that size at any address."""
    return size and size + WORKSPACE_SLACK


class Recording:
    """An executable and its arrays in a command buffer: on a GPU, one CUDA graph."""

    def __init__(self, commands: _native.Commands, outputs: Any) -> None:
        self._commands = commands
        self._outputs = outputs

    def __call__(self, stream: int | None = None) -> Any:
        """Replays on what the inputs hold now, and returns the same outputs each time."""
        self._commands.submit(stream)
        return self._outputs


class Executable:
    """A compiled graph. It is safe to call from many threads and streams at once.

    It may be dropped at any time: queued work and CUDA graphs keep what they need.
    """

    def __init__(self, native: _native.Executable, weights: Sequence[Any] = ()) -> None:
        self._native = native
        self._weights = weights
        self.device: Device = native.device
        self.graph: Graph = native.graph
        #: The bytes to give `run`, at any address. 0 if it needs none.
        self.workspace_size: int = with_slack(native.workspace_size)
        #: The cheapest call: `run(operands, workspace=None, stream=None, raw=False)`.
        self.run = native.run
        #: As `run`, without `raw`. Launches that repeat are recorded, and then replayed.
        self.run_or_replay = native.run_or_replay
        self._by_sizes = (
            _native.ExecutableCache(_KEPT_SIZES) if self.graph.named_sizes else None
        )

    @functools.cached_property
    def _inputs(self) -> list[Port]:
        return [port for port in self.graph.inputs if port.role != "weight"]

    @functools.cached_property
    def _is_tensor(self) -> list[bool]:
        """A scalar lies on the host, whatever framework it comes from."""
        return [port.role != "scalar" for port in self._inputs]

    @functools.cached_property
    def _outputs(self) -> list[Port]:
        return self.graph.outputs

    @functools.cached_property
    def _aliases(self) -> list[int | None]:
        places = {port.name: i for i, port in enumerate(self._inputs)}
        return [
            places[port.aliases] if port.aliases else None for port in self._outputs
        ]

    def __call__(
        self, /, *inputs: Any, out: Any = None, stream: int | None = None, **named: Any
    ) -> Any:
        """Runs on inputs given in order or by name, and returns the output or a tuple.

        Outputs are of the first array's framework, unless `out` gives them: an array,
        a sequence, or some of them by name. On a GPU it queues the work on that
        framework's current stream, or on `stream`, a `cudaStream_t`, and returns.
        Named sizes are read from the inputs' dims.
        """
        if self._by_sizes is not None:
            return self._fitted(inputs, named)(*inputs, out=out, stream=stream, **named)
        operands, workspace, framework = self._complete(inputs, named, out, stream)
        self.run_or_replay(operands, workspace, stream)
        if workspace is not None and framework and not framework.has_graph_pools:
            on = framework.stream(self.device.ordinal)
            _native.hold_during_capture(self.device, on or 0, workspace)
        if framework and framework.immutable and self.device.is_gpu:
            self.device.synchronize()
        return self._results(operands)

    def record(self, /, *inputs: Any, out: Any = None, **named: Any) -> Recording:
        """Takes what a call does, and runs nothing. Scalars keep these values."""
        if self._by_sizes is not None:
            return self._fitted(inputs, named).record(*inputs, out=out, **named)
        operands, workspace, framework = self._complete(inputs, named, out, None)
        if framework and framework.immutable:
            raise InvalidArgumentError("a replay overwrites arrays, which JAX forbids")
        commands = self._native.record(operands, workspace)
        return Recording(commands, self._results(operands))

    def at(
        self, sizes: Mapping[str, int], allocator: Allocator | None = None
    ) -> Executable:
        """The executable for these values of the named sizes, with the same weights.

        `allocator` is as for `bind`, in case the folded weights cannot be shared.
        """

        def make() -> Executable:
            at = Executable(self._native.at(dict(sizes), allocator), self._weights)
            at._by_sizes = None  # The example's own graph still has its names.
            return at

        if self._by_sizes is None:
            return make()
        found: Executable = self._by_sizes.get(frozenset(sizes.items()), make)
        return found

    def bind(
        self, weights: Mapping[str, Any], allocator: Allocator | None = None
    ) -> Executable:
        """Does the work that needs only the weights, and returns what runs the rest.

        The weights must not change afterwards. Names that the graph lacks are ignored,
        so a whole `state_dict` will do.
        """
        ports = [port for port in self.graph.inputs if port.role == "weight"]
        for port in ports:
            if port.name not in weights:
                raise InvalidArgumentError(f'the weight "{port.name}" is missing')
        given = [weights[port.name] for port in ports]
        return Executable(self._native.bind(given, allocator), given)

    @property
    def pieces(self) -> list[Piece]:
        """The engine that runs each piece, and those that declined it."""
        return self._native.pieces

    @property
    def recordings(self) -> int:
        """How many calls, or parts of long ones, it has recorded on its own."""
        return self._native.recordings

    @property
    def candidates_timed(self) -> int:
        return self._native.candidates_timed

    @property
    def cache_hits(self) -> int:
        return self._native.cache_hits

    @property
    def kernels_compiled(self) -> int:
        """How many of its generated kernels no cache had."""
        return self._native.kernels_compiled

    @property
    def why_recompiled(self) -> str:
        """Empty unless loading had to compile the graph again."""
        return self._native.why_recompiled

    def explain(self) -> str:
        """A table of the pieces, with each engine's reason to decline."""
        return self._native.explain()

    def serialize(self) -> bytes:
        """The graph, its plans and their kernels, but no weights."""
        return self._native.serialize()

    def save(self, path: Path) -> None:
        """Writes a file for `load` and for `sednn run`."""
        _native.write_file(os.fspath(path), self.serialize())

    @staticmethod
    def deserialize(
        data: bytes, device: DeviceLike = "auto", strict: bool = False
    ) -> Executable:
        """For another device or library it compiles again, or with `strict` refuses."""
        return Executable(open_device(device).load(data, strict))

    def __repr__(self) -> str:
        return f"<sednn.Executable of {len(self.pieces)} pieces on {self.device.label}>"

    def _fitted(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> Executable:
        given = in_order("input", self._inputs, inputs, named, required=True)
        return self.at(self._native.sizes_of(given))

    def _complete(
        self,
        inputs: Sequence[Any],
        named: Mapping[str, Any],
        out: Any,
        stream: int | None,
    ) -> tuple[list[Any], Any, arrays.Framework | None]:
        """A call's operands and workspace, and the framework that allocates for it."""
        if named or len(inputs) != len(self._inputs):
            inputs = in_order("input", self._inputs, inputs, named, required=True)
        if out is None:
            given: Sequence[Any] = [None] * len(self._outputs)
        elif isinstance(out, Mapping):
            given = in_order("output", self._outputs, (), out, required=False)
        else:
            given = out if isinstance(out, list | tuple) else [out]
            if len(given) != len(self._outputs):
                given = in_order("output", self._outputs, given, {}, required=True)
        tensors = itertools.compress(inputs, self._is_tensor)
        framework = arrays.first_framework((*tensors, *given, *self._weights))
        operands = list(inputs)
        for port, alias, array in zip(self._outputs, self._aliases, given, strict=True):
            if array is None and alias is None:
                array = self._maker(framework, stream).empty(self.device, port)
            else:
                if array is None and alias is not None:
                    array = inputs[alias]
                if (owner := arrays.framework_of(array)) and owner.immutable:
                    raise InvalidArgumentError(
                        f'output "{port.name}" would overwrite an array, which JAX forbids'
                    )
            operands.append(array)
        workspace = None
        if self.workspace_size and self.device.is_gpu:
            workspace = self._maker(framework, stream).bytes(
                self.device, self.workspace_size
            )
        return operands, workspace, framework

    def _maker(
        self, framework: arrays.Framework | None, stream: int | None
    ) -> arrays.Framework:
        if not self.device.is_gpu:
            return framework or arrays.Framework()
        if framework is None:
            raise InvalidArgumentError(
                "no array is of PyTorch, JAX or CuPy, so sednn cannot allocate; use `run`"
            )
        if stream is not None and stream != framework.stream(self.device.ordinal):
            raise InvalidArgumentError(
                "memory would come from the current stream, which is not `stream`; "
                "make it current, or use `run`"
            )
        return framework

    def _results(self, operands: list[Any]) -> Any:
        results = operands[len(self._inputs) :]
        return results[0] if len(results) == 1 else tuple(results)


def in_order(
    role: str,
    ports: list[Port],
    first: Sequence[Any],
    named: Mapping[str, Any],
    required: bool,
) -> list[Any]:
    """One for each port, from those given by position and by name."""
    names = [port.name for port in ports]
    takes = f"the graph's {role}s are: {', '.join(names) or 'none'}"
    if len(first) > len(names):
        raise InvalidArgumentError(f"{len(first)} {role}s are given, but {takes}")
    rest = names[len(first) :]
    for name in named:
        if name not in rest:
            fault = "is given twice" if name in names else "is unknown"
            raise InvalidArgumentError(f'{role} "{name}" {fault}; {takes}')
    for name in rest:
        if required and name not in named:
            raise InvalidArgumentError(f'{role} "{name}" is missing; {takes}')
    return [*first, *(named.get(name) for name in rest)]


def parse(contents: str | bytes) -> Graph:
    """Reads a graph's text, JSON or binary form."""
    return _native.read_graph(
        contents.encode() if isinstance(contents, str) else contents
    )


def load(path: Path, device: DeviceLike = "auto") -> Graph | Executable:
    """Reads a file that holds a graph, or an executable, which it loads on `device`."""
    contents = _native.read_file(os.fspath(path))
    try:
        if _native.looks_like_executable(contents):
            return Executable.deserialize(contents, device)
        return parse(contents)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{path}: {error}") from None


def compile(
    graph: Graph | str, device: DeviceLike = "auto", **options: Unpack[CompileOptions]
) -> Executable:
    """Tunes and compiles a graph, or its text. Ctrl-C stops it."""
    opened = open_device(device)
    graph = parse(graph) if isinstance(graph, str) else graph
    return Executable(opened.compile(graph, to_native(options, opened)))


def explain(
    graph: Graph | str, device: DeviceLike = "auto", **options: Unpack[CompileOptions]
) -> str:
    """Each piece's engine, and why. Tuning is off unless the options ask for it."""
    options.setdefault("tuning", "off")
    return compile(graph, device, **options).explain()
