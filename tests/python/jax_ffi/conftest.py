import os

import jax
import pytest

# JAX reads both when it first runs something, which is after pytest has collected.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture
def on_device(device):
    """Runs the test on each device, without TF32 in either sednn or its peer."""
    with (
        jax.default_device(jax.devices(device)[0]),
        jax.default_matmul_precision("highest"),
    ):
        yield
