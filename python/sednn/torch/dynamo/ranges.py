"""Range analysis of a graph's integers, by interval arithmetic.

An index that is known to be in range needs no check, and a narrow integer that is known
to fit needs no wrapping.
"""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from sednn.builder import Value
from sednn.size import Size, example_of


class Range(NamedTuple):
    least: int
    most: int

    def within(self, other: "Range") -> bool:
        return other.least <= self.least and self.most <= other.most


LIMITS = {
    "i64": Range(-(2**63), 2**63 - 1),
    "i32": Range(-(2**31), 2**31 - 1),
    "i8": Range(-128, 127),
    "u8": Range(0, 255),
    "bool": Range(0, 1),
}

# Their results are extreme where their operands are.
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
}
# Their results are elements of their operands.
_PICKING = (
    *("broadcast", "reshape", "transpose", "slice", "concatenate", "convert"),
    *("reduce_min", "reduce_max"),
)


class Ranges:
    def __init__(self) -> None:
        self._known: dict[Value, Range] = {}

    def of(self, x: Value | float) -> Range:
        """x is an integer or a bool."""
        if isinstance(x, Value):
            return self._known.get(x) or LIMITS[x.dtype]
        return Range(_whole(x), _whole(x))

    def assume(self, x: Value, least: int, most: int) -> Value:
        self._known[x] = Range(least, most)
        return x

    def note(
        self,
        op: str,
        operands: Sequence[Value | float],
        keywords: Mapping[str, Any],
        result: Value,
    ) -> None:
        """Infers the result's range. The translator calls it for each op that it adds."""
        types = {x.dtype for x in (*operands, result) if isinstance(x, Value)}
        if result.dtype == "bool" or not types <= LIMITS.keys():
            return
        if any(isinstance(x, Value) and 0 in x.dims for x in operands):
            return
        if ends := _extremes(op, list(map(self.of, operands)), keywords, result):
            found = Range(min(ends), max(ends))
            if found.within(LIMITS[result.dtype]):  # Or it may have overflowed.
                self._known[result] = found


def _whole(x: Any) -> int:
    return x if isinstance(x, Size) else int(x)  # type: ignore[return-value]


def _might_overflow(operands: Sequence[Range]) -> bool:
    """Arithmetic past 64 bits would fix a named size at its example."""
    ends = list(itertools.chain(*operands))
    is_huge = (abs(example_of(end)) > 2**31 for end in ends)
    return any(isinstance(end, Size) for end in ends) and any(is_huge)


def _extremes(
    op: str, operands: Sequence[Range], keywords: Mapping[str, Any], result: Value
) -> Sequence[int]:
    """Numbers that the result lies between. Empty if the range is unknown."""
    if op == "constant":
        return [_whole(keywords["value"])]
    if op == "iota":
        return [0, max(result.dims[keywords.get("axis") or 0], 1) - 1]
    if op in _MONOTONIC and not _might_overflow(operands):
        return list(itertools.starmap(_MONOTONIC[op], itertools.product(*operands)))
    if op in _PICKING:
        return list(itertools.chain(*operands))
    if op == "select":
        return [*operands[1], *operands[2]]
    if op == "gather":
        return [*operands[0], 0]
    if op == "div" and operands[0].least >= 0 and operands[1].least > 0:
        return [a // b for a, b in itertools.product(*operands)]
    if op == "mod" and operands[1].least > 0:
        x, most = operands[0], operands[1].most - 1
        return [0, max(min(x.least, 0), -most), min(max(x.most, 0), most)]
    return []
