import pytest
import torch

import sednn.torch  # noqa: F401 (It registers the backend.)


@pytest.fixture(autouse=True)
def fresh_dynamo():
    """f32 keeps its precision on a GPU too, so that one tolerance serves both devices."""
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
