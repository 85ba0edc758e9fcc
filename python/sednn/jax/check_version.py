"""Refuses a JAX that is too old, before any handler is registered with it.

An older XLA rejects the handlers while its backend starts, and then runs nothing.
"""

import jaxlib.version

if jaxlib.version.__version_info__ < (0, 11, 1):
    raise ImportError(
        f"sednn.jax needs JAX 0.11.1 or later, but jaxlib is {jaxlib.version.__version__}"
    )
