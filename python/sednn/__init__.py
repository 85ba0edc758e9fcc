"""Builds, compiles and runs neural network graphs on NumPy, PyTorch, JAX or CuPy arrays.

>>> b = sednn.Builder()
>>> x = b.input("x", "f32", [2, 3])
>>> b.output("y", b.softmax(2 * x))
>>> y = sednn.compile(b.build(), device="cpu")(numpy.ones((2, 3), numpy.float32))
"""

from sednn._native import Device, Graph, Node, Piece, Plan, PlanFamily, Port
from sednn.builder import Builder, Value
from sednn.device import devices, open_device
from sednn.errors import Error, InvalidArgumentError, OutOfMemoryError, UnsupportedError
from sednn.executable import Executable, Recording, compile, explain, load, parse
from sednn.options import CompileOptions
from sednn.plans import Plans
from sednn.size import Size
from sednn.version import __version__

__all__ = [
    "Builder",
    "CompileOptions",
    "Device",
    "Error",
    "Executable",
    "Graph",
    "InvalidArgumentError",
    "Node",
    "OutOfMemoryError",
    "Piece",
    "Plan",
    "PlanFamily",
    "Plans",
    "Port",
    "Recording",
    "Size",
    "UnsupportedError",
    "Value",
    "__version__",
    "compile",
    "devices",
    "explain",
    "load",
    "open_device",
    "parse",
]
