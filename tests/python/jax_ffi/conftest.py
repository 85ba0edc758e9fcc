import os

import jax
import pytest

# JAX reads these when it first runs something, which is after pytest has collected.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# The CUDA plugin compiles without a GPU, and without the libraries that it checks for.
os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")
jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture
def on_device(device):
    """Runs the test on each device, without TF32 in either sednn or its peer."""
    with (
        jax.default_device(jax.devices(device)[0]),
        jax.default_matmul_precision("highest"),
    ):
        yield
