"""torchvision's ResNet-50 in JAX, in bf16 and channels-last."""

import functools
from collections.abc import Callable
from typing import Any

import torch


def prepare(folded: torch.nn.Module, image: torch.Tensor) -> Callable[[], Any]:
    """Loads the weights of a model without batch norms. The first call compiles."""
    import jax
    from jax import lax, nn
    from jax import numpy as jnp

    if jax.default_backend() == "cpu" and image.is_cuda:
        raise ImportError("JAX has no plugin for the GPU")

    def load(x: torch.Tensor) -> Any:
        x = x.permute(0, 2, 3, 1) if x.dim() == 4 else x
        return jax.device_put(x.float().cpu().numpy().astype(jnp.bfloat16))

    layers = dict(folded.named_modules())

    def forward(w: dict[str, Any], x: Any) -> Any:
        def conv(name: str, x: Any) -> Any:
            padding = [(p, p) for p in layers[name].padding]
            y = lax.conv_general_dilated(
                x,
                w[f"{name}.weight"],
                layers[name].stride,
                padding,
                dimension_numbers=("NHWC", "OHWI", "NHWC"),
            )
            return y + w[f"{name}.bias"]

        x = lax.reduce_window(
            nn.relu(conv("conv1", x)),
            -jnp.inf,
            lax.max,
            (1, 3, 3, 1),
            (1, 2, 2, 1),
            ((0, 0), (1, 1), (1, 1), (0, 0)),
        )
        for block in (name[:-6] for name in layers if name.endswith(".conv3")):
            y = nn.relu(conv(f"{block}.conv2", nn.relu(conv(f"{block}.conv1", x))))
            shortcut = f"{block}.downsample.0"
            x = nn.relu(
                conv(f"{block}.conv3", y)
                + (conv(shortcut, x) if shortcut in layers else x)
            )
        return x.mean((1, 2)) @ w["fc.weight"].T + w["fc.bias"]

    arguments = jax.block_until_ready(
        ({name: load(x) for name, x in folded.state_dict().items()}, load(image))
    )
    return functools.partial(jax.jit(forward), *arguments)
