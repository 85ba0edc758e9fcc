"""sednn in PyTorch: a backend for `torch.compile`, and ops that need no compiler."""

import torch

from sednn.torch import groupbn
from sednn.torch.compiler import backend
from sednn.torch.explanation import Explanation, explain
from sednn.torch.functional import attention, layer_norm, rms_norm
from sednn.torch.groupbn import BatchNorm2d_NHWC
from sednn.torch.partition import Fallback

__all__ = [
    "BatchNorm2d_NHWC",
    "Explanation",
    "Fallback",
    "attention",
    "backend",
    "explain",
    "groupbn",
    "layer_norm",
    "rms_norm",
]

# An installed package has an entry point, which Dynamo registers itself.
if "sednn" not in torch.compiler.list_backends(exclude_tags=()):
    torch._dynamo.register_backend(backend, name="sednn")
