"""A `pygraph` with its buffers, as a script for cudnn-frontend would keep them."""

import pytest
import torch

import sednn
import sednn.frontend as cudnn

FLOAT = cudnn.data_type.FLOAT
MODES = [cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK]
# On a GPU, products of f32 may use TF32.
PRODUCT = {"rtol": 2e-3, "atol": 2e-2}


def randn(*dims, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(hash((seed, *dims)) % 2**31)
    return torch.randn(dims, generator=generator).to(dtype)


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def close(got, want, **tolerance):
    want = want.detach()
    torch.testing.assert_close(got.cpu(), want.to(got.dtype), **tolerance)


class Script:
    def __init__(self, device, io=FLOAT, **options):
        self.device = device
        self.handle = cudnn.create_handle(device)
        self.g = cudnn.pygraph("script", io, FLOAT, FLOAT, self.handle, **options)
        self.pack = {}

    def buffer(self, x):
        """A copy on the device, with the same strides."""
        moved = torch.empty_strided(
            x.shape, x.stride(), dtype=x.dtype, device=self.device
        )
        return moved.copy_(x.detach())

    def input(self, x, **declared):
        """`declared` are keywords of `tensor`, where x does not tell them."""
        buffer = self.buffer(x)
        tensor = self.g.tensor(**declared) if declared else self.g.tensor_like(buffer)
        self.pack[tensor] = buffer
        return tensor

    def number(self, value, dtype=torch.float32):
        tensor = self.g.tensor([1] * 4, [1] * 4, dtype, is_pass_by_value=True)
        self.pack[tensor] = torch.full([1] * 4, value, dtype=dtype)
        return tensor

    def workspace(self):
        size = self.g.get_workspace_size()
        return torch.empty(size, dtype=torch.uint8, device=self.device)

    def execute(self):
        self.g.execute(self.pack, self.workspace())

    def run(self, *outputs):
        """Builds and runs. An output without a buffer gets one as the graph infers it."""
        for tensor in outputs:
            tensor.set_output(True)
        self.g.build(MODES)
        for tensor in outputs:
            if tensor not in self.pack:
                self.pack[tensor] = self._allocate(tensor)
        self.execute()
        results = [self.pack[tensor].cpu() for tensor in outputs]
        return results[0] if len(results) == 1 else results

    def _allocate(self, tensor):
        dtype = {
            "DOUBLE": torch.float64,
            "FLOAT": torch.float32,
            "HALF": torch.float16,
            "BFLOAT16": torch.bfloat16,
            "FP8_E4M3": torch.float8_e4m3fn,
            "FP8_E8M0": torch.float8_e8m0fnu,
            "INT32": torch.int32,
            "BOOLEAN": torch.bool,
        }[tensor.get_data_type().name]
        dims, strides = tensor.get_dim(), tensor.get_stride()
        buffer = torch.empty_strided(dims, strides, dtype=dtype, device=self.device)
        return buffer.fill_(torch.nan) if dtype.is_floating_point else buffer


A, B = randn(1, 8, 16), randn(1, 16, 24)


def product(device, **options):
    """A script for relu(A B) that is ready to build, and its result."""
    s = Script(device, **options)
    y = s.g.relu(s.g.matmul(s.input(A), s.input(B))).set_output(True).set_name("y")
    s.pack[y] = torch.zeros(1, 8, 24, device=device)
    return s, y


def check_product(buffer):
    close(buffer, (A @ B).relu(), **PRODUCT)
    buffer.zero_()


def convolution_for(gpu):
    try:
        properties = cudnn.create_device_properties(gpu)
    except sednn.Error as error:
        pytest.skip(f"there is no CUDA backend: {error}")
    properties = cudnn.create_device_properties(properties.serialize())
    g = cudnn.pygraph("ahead", torch.float16, FLOAT, FLOAT, device_property=properties)
    arrays = [
        channels_last(randn(*dims)).half()
        for dims in ((8, 64, 16, 16), (64, 64, 1, 1), (1, 64, 1, 1))
    ]
    x, w, bias = tensors = [g.tensor(a.shape, a.stride(), a.dtype) for a in arrays]
    y = g.relu(g.bias(g.conv_fprop(x, w, [0, 0], [1, 1], [1, 1]), bias)).set_output(
        True
    )
    return g, dict(zip(tensors, arrays, strict=True)), y
