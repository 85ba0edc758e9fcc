import torch


class PlainNorm(torch.nn.BatchNorm2d):
    """What `BatchNorm2d_NHWC` should give."""

    def __init__(self, channels, fuse_relu=False, **keywords):
        super().__init__(channels, **keywords)
        self.fuse_relu = fuse_relu

    def forward(self, x, z=None):
        y = super().forward(x.permute(0, 3, 1, 2).contiguous()).permute(0, 2, 3, 1)
        y = y if z is None else y + z
        return y.relu() if self.fuse_relu else y


def randomized(module):
    for name, tensor in module.state_dict().items():
        if name.endswith(("weight", "bias", "running_mean", "running_var")):
            tensor.uniform_(0.5, 1.5)
    return module


def results(norm, dy, *inputs):
    """The output, every gradient, and the state afterwards."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = norm(*inputs)
    gradients = torch.autograd.grad(y, [*inputs, norm.weight, norm.bias], dy)
    return y.detach(), list(gradients), dict(norm.state_dict())
