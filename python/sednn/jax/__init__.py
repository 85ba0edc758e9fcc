"""Ops that XLA runs through its FFI, under `jit`, `grad`, `vmap` and `shard_map`.

Each takes `options`, a dict of the keywords of `sednn.compile`. Importing this
module registers the handlers, which a cached or exported program needs too.
"""

from sednn.jax import check_version  # noqa: F401
from sednn.jax.convolution import conv
from sednn.jax.dot_product import attention
from sednn.jax.graphs import call
from sednn.jax.norms import layer_norm, rms_norm

__all__ = ["attention", "call", "conv", "layer_norm", "rms_norm"]
