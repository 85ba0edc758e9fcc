"""What the generators of the example graphs share."""

from collections.abc import Sequence


class Writer:
    """Collects the lines of a graph whose tensors have one element type."""

    def __init__(self, title: str, dtype: str) -> None:
        self.dtype = dtype
        self.lines = [f"# {title}", "# Written by generate.py."]

    def line(self, text: str = "") -> None:
        self.lines.append(text)

    def weight(self, name: str, dims: Sequence[int], dtype: str | None = None) -> str:
        self.line(f"weight {name}: {dtype or self.dtype}{listed(dims)}")
        return name

    def let(self, name: str, call: str) -> str:
        self.line(f"{name} = {call}")
        return name

    def text(self) -> str:
        return "\n".join(self.lines) + "\n"


def listed(numbers: Sequence[int]) -> str:
    return "[" + ",".join(map(str, numbers)) + "]"


def channels_last(dims: Sequence[int]) -> str:
    _, channels, height, width = dims
    return " strides" + listed(
        [height * width * channels, 1, width * channels, channels]
    )


def split_heads(x: str, batch: int, length: int, heads: int, size: int) -> str:
    dims = listed([batch, length, heads, size])
    return f"transpose(reshape({x}, dims={dims}), order=[0,2,1,3])"


def join_heads(x: str, batch: int, length: int) -> str:
    return f"reshape(transpose({x}, order=[0,2,1,3]), dims=[{batch},{length},-1])"
