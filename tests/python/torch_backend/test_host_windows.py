"""The host picks a convolution's or a pool's kernel by its channels."""

import pytest
import torch
from eager_comparison import assert_near, compiled, step
from torch import nn


def assert_trains_as_eager(model, x):
    x.requires_grad_()
    assert_near(step(compiled(model), model, x), step(model, model, x), 1e-4)


@pytest.mark.parametrize(
    ("inputs", "outputs"), [(1, 1), (1, 3), (3, 17), (32, 7), (33, 40)]
)
@pytest.mark.parametrize(
    ("layer", "image", "motion"),
    [
        (nn.Conv1d, [301], {"kernel_size": 5, "stride": 2, "dilation": 2}),
        (nn.Conv2d, [41, 23], {"kernel_size": (3, 2), "padding": (2, 1)}),
        (nn.Conv3d, [5, 9, 7], {"kernel_size": 3, "stride": (1, 2, 3), "padding": 1}),
    ],
)
def test_groups_of_any_width(layer, image, motion, inputs, outputs):
    groups = 93 if inputs == outputs == 1 else 2
    model = layer(groups * inputs, groups * outputs, groups=groups, **motion)
    assert_trains_as_eager(model, torch.randn(3, groups * inputs, *image))


@pytest.mark.parametrize("channels", [3, 93])
def test_a_max_pool_of_any_channels(channels):
    assert_trains_as_eager(nn.MaxPool2d(3, 2, 1), torch.randn(2, channels, 9, 12))
