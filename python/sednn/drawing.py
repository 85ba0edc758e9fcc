"""Draws a graph as SVG, for notebooks."""

import dataclasses
import html

from sednn._native import Graph

_MOST_BOXES = 400
_LETTER, _GAP, _HEIGHT, _ROW = 7.3, 16, 36, 62


@dataclasses.dataclass
class _Box:
    title: str
    detail: str
    sources: list["_Box"]
    is_port: bool
    row: int = 0
    x: float = 0  # Of its middle.

    @property
    def width(self) -> float:
        return max(len(self.title), len(self.detail)) * _LETTER + _GAP


def _boxes(graph: Graph) -> list[_Box]:
    """A box for each port and node, in the row just above its first user."""
    boxes = [_Box(p.name, graph.type_of(p.value), [], True) for p in graph.inputs]
    giver = {port.value: box for port, box in zip(graph.inputs, boxes, strict=True)}
    for node in graph.nodes:
        sources = [giver[value] for value in node.operands]
        boxes.append(_Box(node.op, graph.type_of(node.results[0]), sources, False))
        giver.update(dict.fromkeys(node.results, boxes[-1]))
    for port in graph.outputs:
        boxes.append(
            _Box(port.name, graph.type_of(port.value), [giver[port.value]], True)
        )
    for box in reversed(boxes):
        for source in box.sources:
            source.row = min(source.row, box.row - 1)
    top = min(box.row for box in boxes)
    for box in boxes:
        box.row -= top
    return boxes


def to_svg(graph: Graph) -> str | None:
    """None for a graph that is too large to read as a picture."""
    boxes = _boxes(graph)
    if len(boxes) > _MOST_BOXES:
        return None
    ends = [0.0] * (1 + max(box.row for box in boxes))
    for box in sorted(boxes, key=lambda box: not box.sources):
        box.x = ends[box.row] + (box.width + _GAP) / 2
        ends[box.row] += box.width + _GAP
    edges, shapes = [], []
    for box in boxes:
        top = box.row * _ROW + 1
        for source in box.sources:
            start = source.row * _ROW + 1 + _HEIGHT
            # An edge that skips rows bows out, so as not to run behind their boxes.
            bow = 0 if source.row + 1 == box.row else source.width
            edges.append(
                f'<path d="M{source.x:.0f} {start} Q{(source.x + box.x) / 2 + bow:.0f} '
                f'{(start + top) / 2} {box.x:.0f} {top}" fill="none" stroke="#888"/>'
            )
        shapes.append(
            f'<g transform="translate({box.x:.0f} {top})">'
            f'<rect x="{-box.width / 2:.0f}" width="{box.width:.0f}" height="{_HEIGHT}" '
            f'rx="5" stroke="#666" fill="{"#dbe9f6" if box.is_port else "#fff"}"/>'
            f'<text y="15">{html.escape(box.title)}</text>'
            f'<text y="29" fill="#666">{box.detail}</text></g>'
        )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{max(ends) + 2 * _GAP:.0f}" '
        f'height="{len(ends) * _ROW}" font-family="monospace" font-size="12" '
        f'text-anchor="middle">{"".join(edges + shapes)}</svg>'
    )
