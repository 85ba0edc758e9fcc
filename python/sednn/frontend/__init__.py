"""cudnn-frontend's Python API on sednn: `import sednn.frontend as cudnn`.

This package only spells the API in Python. The rules of its nodes, shapes and plans are
in C++, where <cudnn_frontend.h> shares them.
"""

from sednn._native import Tensor as tensor
from sednn._native import (
    attention_implementation,
    behavior_note,
    build_plan_policy,
    convolution_mode,
    data_type,
    diagonal_alignment,
    heur_mode,
    knob,
    knob_type,
    moe_grouped_matmul_mode,
    norm_forward_phase,
    numerical_note,
    reduction_mode,
    reshape_mode,
    scalar_type,
    tensor_reordering,
)
from sednn.frontend.errors import UsageError, cudnnGraphNotSupportedError
from sednn.frontend.handles import (
    backend_version,
    backend_version_string,
    create_device_properties,
    create_handle,
    create_kernel_cache,
    destroy_handle,
    get_last_error_string,
    get_stream,
    set_stream,
)
from sednn.frontend.helpers import graph, graph_cache, jit
from sednn.frontend.stages import pygraph
from sednn.frontend.wrapper import Graph

#: The release of cudnn-frontend whose API this is.
__version__ = "1.23.0"

__all__ = [
    "Graph",
    "UsageError",
    "__version__",
    "attention_implementation",
    "backend_version",
    "backend_version_string",
    "behavior_note",
    "build_plan_policy",
    "convolution_mode",
    "create_device_properties",
    "create_handle",
    "create_kernel_cache",
    "cudnnGraphNotSupportedError",
    "data_type",
    "destroy_handle",
    "diagonal_alignment",
    "get_last_error_string",
    "get_stream",
    "graph",
    "graph_cache",
    "heur_mode",
    "jit",
    "knob",
    "knob_type",
    "moe_grouped_matmul_mode",
    "norm_forward_phase",
    "numerical_note",
    "pygraph",
    "reduction_mode",
    "reshape_mode",
    "scalar_type",
    "set_stream",
    "tensor",
    "tensor_reordering",
]
