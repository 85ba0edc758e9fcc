"""What the cache must know about Python floats that Dynamo passes as inputs.

AOTAutograd computes with such a float if it can. Otherwise it fixes the float's value
behind a guard, or has Dynamo start again with the float as a constant.
"""

import contextlib
import pathlib
from typing import Any

import torch
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.symbolic_convert import TensorifyState
from torch._inductor.codecache import write_atomic
from torch.fx import GraphModule

from sednn.torch.dynamo.nodes import example_of

# In the folder of a key, where PyTorch skips names that start with a dot.
_CONSTANTS = ".sednn_constant_floats"


def symbols_in(module: GraphModule) -> frozenset[Any]:
    """Of Dynamo's graph. One that a guard has replaced by its value counts too."""
    graphs = (m.graph for m in module.modules() if isinstance(m, GraphModule))
    examples = (example_of(node) for graph in graphs for node in graph.nodes)
    numbers = (getattr(x, "item_memo", x) for x in examples)
    floats = (x.node._expr for x in numbers if isinstance(x, torch.SymFloat))
    return frozenset(s for x in floats for s in x.free_symbols if not s.is_integer)


def are_guarded(symbols: frozenset[Any]) -> bool:
    """Whether the trace so far holds only for some of their values."""
    sizes = torch._guards.TracingContext.get().fake_mode.shape_env
    return any(symbols & guard.expr.free_symbols for guard in sizes.guards)


def note_restart(folder: pathlib.Path) -> None:
    """Saves which floats a trace has just asked Dynamo to make constants."""
    names = " ".join(sorted(TensorifyState.force_specializations))
    with contextlib.suppress(OSError):
        write_atomic(str(folder / _CONSTANTS), names, make_dirs=True)


def repeat_restart(folder: pathlib.Path) -> None:
    """Asks for the same without a trace. Any list is safe: Dynamo guards its constants."""
    try:
        names = (folder / _CONSTANTS).read_text(errors="replace").split()
    except OSError:
        return
    if not all(map(TensorifyState.should_specialize, names)):
        for name in names:
            TensorifyState.specialize(name)
        raise TensorifyScalarRestartAnalysis
