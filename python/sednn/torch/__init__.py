"""sednn in PyTorch: a backend for `torch.compile`, and ops that need no compiler."""

import torch

from sednn.torch import bnp, groupbn
from sednn.torch.dynamo.compiler import backend
from sednn.torch.dynamo.explanation import Explanation, explain
from sednn.torch.dynamo.exporting import export
from sednn.torch.dynamo.partition import Fallback
from sednn.torch.functional import attention, layer_norm, rms_norm
from sednn.torch.groupbn import BatchNorm2d_NHWC

__all__ = [
    "BatchNorm2d_NHWC",
    "Explanation",
    "Fallback",
    "attention",
    "backend",
    "bnp",
    "explain",
    "export",
    "groupbn",
    "layer_norm",
    "rms_norm",
]

# An installed package has an entry point, which Dynamo registers itself.
if "sednn" not in torch.compiler.list_backends(exclude_tags=()):
    torch._dynamo.register_backend(backend, name="sednn")
