"""sednn inside XLA: `enable` for unchanged programs, and ops to call by hand.

The ops work under `jit`, `grad`, `vmap` and `shard_map`. Each takes `options`, a dict
of the keywords of `sednn.compile`. Importing this module registers the handlers of
XLA's FFI, which a cached or exported program needs too.
"""

from sednn.jax import check_version  # noqa: F401
from sednn.jax.convolution import conv
from sednn.jax.dot_product import attention
from sednn.jax.graphs import call
from sednn.jax.norms import layer_norm, rms_norm
from sednn.jax.xla_pass import disable, enable, explain

__all__ = [
    "attention",
    "call",
    "conv",
    "disable",
    "enable",
    "explain",
    "layer_norm",
    "rms_norm",
]
