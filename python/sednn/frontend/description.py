"""What a script has said about its graph, as plain data with a JSON form."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sednn.frontend.enums import data_type, tensor_reordering
from sednn.frontend.errors import UsageError
from sednn.strides import Dims

_VERSION = 1


class Shape(NamedTuple):
    data_type: data_type = data_type.NOT_SET
    dim: Dims = ()
    stride: Dims = ()


@dataclasses.dataclass(eq=False, slots=True)
class Spec:
    """A tensor. What the script left unset stays so, and new shapes infer it anew."""

    name: str = ""
    data_type: data_type = data_type.NOT_SET
    dim: Dims = ()
    stride: Dims = ()
    uid: int | None = None
    is_virtual: bool = False
    is_pass_by_value: bool = False
    value: float | None = None  # Of a `tensor_scalar`.
    is_constant: bool = False
    ragged_offset: Spec | None = None
    reordering_type: tensor_reordering = tensor_reordering.NONE
    alignment: int = 16
    vector_count: int = 1
    vector_dimension: int = -1

    # What only a buffer can tell for sure.
    is_bytewise: bool = False  # A BOOLEAN takes a byte, not a bit.
    tokens: int | None = None  # Those that a ragged tensor has room for.
    aliases: Spec | None = None  # The input whose memory this output has.

    inferred: Shape = dataclasses.field(default_factory=Shape)

    def __str__(self) -> str:
        uid = "" if self.uid is None else f" (uid {self.uid})"
        return f'tensor "{self.name}"{uid}' if self.name else f"a tensor{uid}"


@dataclasses.dataclass(eq=False, slots=True)
class Node:
    kind: str
    name: str
    compute_data_type: data_type
    inputs: dict[str, Spec]
    outputs: dict[str, Spec]
    attributes: dict[str, Any]  # As JSON would give them.
    # A score modification. Its first node gives the score, and its last the result.
    # Its bprop may follow, in the same form.
    body: list[Node] = dataclasses.field(default_factory=list)

    @property
    def output(self) -> Spec:
        return next(iter(self.outputs.values()))

    def __str__(self) -> str:
        return f'{self.kind} "{self.name}"'


@dataclasses.dataclass(eq=False)
class Description:
    name: str
    io_data_type: data_type
    intermediate_data_type: data_type
    compute_data_type: data_type
    nodes: list[Node] = dataclasses.field(default_factory=list)

    def tensors(self) -> list[Spec]:
        """Those that a node uses, in the order of first use."""
        return list(dict.fromkeys(_tensors(self.nodes)))

    def uids(self) -> dict[Spec, int]:
        """Tensors without one get the free numbers from 1."""
        tensors = self.tensors()
        taken: dict[int, Spec] = {}
        for spec in tensors:
            if spec.uid is not None and taken.setdefault(spec.uid, spec) is not spec:
                raise UsageError(f"{taken[spec.uid]} and {spec} have one uid")
        free = (uid for uid in itertools.count(1) if uid not in taken)
        return {s: next(free) if s.uid is None else s.uid for s in tensors}

    def key(self, with_shapes: bool) -> int:
        """A hash of all but the names."""
        hidden = {"name"} if with_shapes else {"name", "dim", "stride"}
        text = json.dumps(self.to_data(hidden), sort_keys=True)
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])

    def copy(self) -> Description:
        """Every tensor of the copy has a uid."""
        return Description.from_data(self.to_data())

    def to_data(self, hidden: Iterable[str] = ()) -> dict[str, Any]:
        uids = self.uids()
        left_out = {"inferred", *hidden}

        def record(item: Description | Node | Spec) -> dict[str, Any]:
            names = (f.name for f in dataclasses.fields(item) if f.name not in left_out)
            return {name: plain(getattr(item, name)) for name in names}

        def plain(value: Any) -> Any:
            if isinstance(value, data_type | tensor_reordering):
                return value.name
            if isinstance(value, Spec):
                return uids[value]
            if isinstance(value, Node):
                return record(value)
            if isinstance(value, dict):
                return {key: plain(item) for key, item in value.items()}
            return list(map(plain, value)) if isinstance(value, list | tuple) else value

        tensors = [record(spec) | {"uid": uid} for spec, uid in uids.items()]
        return {"version": _VERSION, **record(self), "tensors": tensors}

    @staticmethod
    def from_data(data: Any) -> Description:
        try:
            if data["version"] != _VERSION:
                raise ValueError(f"its version is {data['version']}, not {_VERSION}")
            specs = _read_tensors(data["tensors"])
            return Description(
                data["name"],
                data_type[data["io_data_type"]],
                data_type[data["intermediate_data_type"]],
                data_type[data["compute_data_type"]],
                [_read_node(node, specs) for node in data["nodes"]],
            )
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UsageError(f"this is no graph of sednn.frontend: {error!r}") from None


def _tensors(nodes: list[Node]) -> Iterator[Spec]:
    for node in nodes:
        yield from _tensors(node.body)
        for spec in (*node.inputs.values(), *node.outputs.values()):
            yield spec
            if spec.ragged_offset:
                yield spec.ragged_offset


def _read_tensors(records: list[dict[str, Any]]) -> dict[int, Spec]:
    specs = {record["uid"]: Spec(**record) for record in records}
    for record in records:
        spec = specs[record["uid"]]
        spec.data_type = data_type[record["data_type"]]
        spec.reordering_type = tensor_reordering[record["reordering_type"]]
        spec.dim, spec.stride = tuple(spec.dim), tuple(spec.stride)
        for link in ("ragged_offset", "aliases"):
            if record[link] is not None:
                setattr(spec, link, specs[record[link]])
    return specs


def _read_node(record: dict[str, Any], specs: dict[int, Spec]) -> Node:
    return Node(
        record["kind"],
        record["name"],
        data_type[record["compute_data_type"]],
        {role: specs[uid] for role, uid in record["inputs"].items()},
        {role: specs[uid] for role, uid in record["outputs"].items()},
        record["attributes"],
        [_read_node(node, specs) for node in record["body"]],
    )
