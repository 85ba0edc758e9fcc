"""torchvision's EfficientNet, and a diffusion model's decoder, in bf16 and channels-last."""

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.harness.device import device, size
from benchmarks.harness.workload import (
    Form,
    Instance,
    Model,
    channels_last,
    indices,
    normal,
)


def in_form(
    form: Form, module: nn.Module, x: torch.Tensor
) -> tuple[nn.Module, torch.Tensor]:
    module.to(device(), torch.bfloat16, memory_format=torch.channels_last)
    x = channels_last(x)
    return (module.float(), x.float()) if form == "exact" else (module, x)


def classifier(form: Form, module: nn.Module, images: torch.Tensor) -> Instance:
    module, x = in_form(form, module, images)
    labels = indices(1000, len(x))
    return Instance(module, lambda call: F.cross_entropy(call(x).float(), labels))


def efficientnet(form: Form) -> Instance:
    import torchvision

    without_dropout = {"dropout": 0.0, "stochastic_depth_prob": 0.0}
    return classifier(
        form,
        torchvision.models.efficientnet_b0(
            **({} if form == "timed" else without_dropout)
        ),
        normal(*size((128, 3, 224, 224), (8, 3, 96, 96))),
    )


def norm_and_conv(inputs: int, outputs: int) -> list[nn.Module]:
    return [
        nn.GroupNorm(32, inputs),
        nn.SiLU(),
        nn.Conv2d(inputs, outputs, 3, padding=1),
    ]


class ResidualBlock(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            *norm_and_conv(inputs, outputs), *norm_and_conv(outputs, outputs)
        )
        same = inputs == outputs
        self.skip = nn.Identity() if same else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.skip(x) + self.path(x)


def vae_decoder(form: Form) -> Instance:
    """From two latents of 64 by 64 to images of 512 by 512."""
    widths = size((512, 512, 256, 128), (64, 32))
    layers, last = [nn.Conv2d(4, widths[0], 3, padding=1)], widths[0]
    for stage, width in enumerate(widths):
        if stage:
            layers += [nn.Upsample(scale_factor=2), nn.Conv2d(last, last, 3, padding=1)]
        layers += [ResidualBlock(last, width), ResidualBlock(width, width)]
        last = width
    module, x = in_form(
        form,
        nn.Sequential(*layers, *norm_and_conv(last, 3)),
        normal(*size((2, 4, 64, 64), (1, 4, 4, 4))),
    )
    return Instance(module, lambda call: call(x))


# In bf16 the gradient of a small gate can be mostly rounding, in eager PyTorch too.
TRAINING = {
    "efficientnet_training": Model(
        efficientnet, training=True, has_dropout=True, fewest_elements_alone=1 << 16
    )
}
INFERENCE = {"vae_decoder": Model(vae_decoder, training=False)}
