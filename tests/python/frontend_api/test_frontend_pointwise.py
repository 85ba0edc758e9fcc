"""Pointwise nodes, views and reductions."""

import pytest
import torch
import torch.nn.functional as F
from frontend_script import FLOAT, Script, channels_last, close, randn

import sednn.frontend as cudnn

ACTIVATIONS = {
    "relu": ({}, F.relu),
    "leaky_relu": ({"negative_slope": 0.2}, lambda x: F.leaky_relu(x, 0.2)),
    "tanh": ({}, torch.tanh),
    "sigmoid": ({}, torch.sigmoid),
    "elu": ({}, F.elu),
    "gelu": ({}, F.gelu),
    "gelu_approx_tanh": ({}, lambda x: F.gelu(x, approximate="tanh")),
    "softplus": ({}, F.softplus),
    "swish": ({"swish_beta": 1.5}, lambda x: x * torch.sigmoid(1.5 * x)),
}
UNARY = "abs neg ceil floor sqrt rsqrt reciprocal exp log sin cos tan erf".split()  # noqa: SIM905
BINARY = {
    "add": ("a", "b", torch.add),
    "sub": ("a", "b", torch.sub),
    "mul": ("a", "b", torch.mul),
    "div": ("a", "b", torch.div),
    "add_square": ("a", "b", lambda a, b: a + b * b),
    "bias": ("input", "bias", torch.add),
    "scale": ("input", "scale", torch.mul),
    "min": ("input0", "input1", torch.minimum),
    "max": ("input0", "input1", torch.maximum),
    "mod": ("input0", "input1", torch.fmod),
    "pow": ("input0", "input1", torch.pow),
    "cmp_eq": ("input", "comparison", torch.eq),
    "cmp_neq": ("input", "comparison", torch.ne),
    "cmp_gt": ("input", "comparison", torch.gt),
    "cmp_ge": ("input", "comparison", torch.ge),
    "cmp_lt": ("input", "comparison", torch.lt),
    "cmp_le": ("input", "comparison", torch.le),
    "logical_and": ("a", "b", torch.logical_and),
    "logical_or": ("a", "b", torch.logical_or),
}
REDUCTIONS = {
    "ADD": lambda x: x.sum(1, keepdim=True),
    "MUL": lambda x: x.prod(1, keepdim=True),
    "MIN": lambda x: x.amin(1, keepdim=True),
    "MAX": lambda x: x.amax(1, keepdim=True),
    "AMAX": lambda x: x.abs().amax(1, keepdim=True),
    "AVG": lambda x: x.mean(1, keepdim=True),
    "NORM1": lambda x: x.norm(1, 1, keepdim=True),
    "NORM2": lambda x: x.norm(2, 1, keepdim=True),
    "MUL_NO_ZEROS": lambda x: x.where(x != 0, 1).prod(1, keepdim=True),
}


@pytest.mark.parametrize("name", UNARY)
def test_unary(device, name):
    s, x = Script(device), randn(2, 3, 8)
    x = x.abs() + 0.1 if name in ("sqrt", "rsqrt", "log") else x
    y = s.run(getattr(s.g, name)(input=s.input(x)))
    close(y, getattr(torch, name)(x), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", BINARY)
def test_binary_broadcasts(device, name):
    first, second, reference = BINARY[name]
    s = Script(device)
    a, b = (2 * randn(2, 3, 8)).round().abs(), (2 * randn(1, 3, 8)).round()
    b = b.where(b != 0, 1) if name in ("div", "mod") else b
    y = getattr(s.g, name)(**{first: s.input(a), second: s.input(b)})
    close(s.run(y), reference(a, b))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_and_gradient(device, name):
    options, reference = ACTIVATIONS[name]
    s, x, dy = Script(device), randn(4, 8).requires_grad_(), randn(4, 8, seed=1)
    given = s.input(x)
    y, dx = s.run(
        getattr(s.g, name)(input=given, **options),
        getattr(s.g, f"{name}_backward")(loss=s.input(dy), input=given, **options),
    )
    close(y, reference(x))
    close(dx, torch.autograd.grad(reference(x), x, dy)[0])


def test_relu_clips(device):
    s, x = Script(device), randn(4, 8)
    clips = {"lower_clip": -0.5, "upper_clip": 0.75}
    given = s.input(x)
    y, dx = s.run(s.g.relu(given, **clips), s.g.relu_backward(given, given, **clips))
    close(y, x.clamp(-0.5, 0.75))
    close(dx, x * ((x > -0.5) & (x < 0.75)))


def test_select_index_and_not(device):
    s, x = Script(device), randn(4, 6)
    given = s.input(x)
    rows, columns = (
        s.g.gen_index(given, axis).set_data_type(torch.int32) for axis in (0, 1)
    )
    below = s.g.logical_not(s.g.cmp_gt(columns, rows).set_data_type(torch.int32))
    y = s.g.binary_select(
        given, s.g.tensor_scalar(0.0, cudnn.scalar_type.COMPILE_TIME_CONST), below
    )
    close(s.run(y), x.tril())


def test_the_compute_type_decides_how_integers_divide(device):
    s = Script(device)
    a, b = (
        s.input(torch.tensor(v, dtype=torch.int32))
        for v in ([7, -7, 2**24 + 1], [2, 2, 1])
    )
    whole = s.g.div(a, b, cudnn.data_type.INT32).set_data_type(torch.int32)
    whole, real = s.run(whole, s.g.div(a, b))
    assert whole.tolist() == [3, -3, 2**24 + 1]
    assert real.tolist() == [3.5, -3.5, 2**24]


def test_float_intermediates_do_not_overflow_half(device):
    s, x = Script(device, io=torch.float16), torch.tensor([300, 2.0]).half()
    given = s.input(x)
    close(s.run(s.g.sqrt(s.g.mul(given, given))), x, rtol=0, atol=0)


def test_identity_converts(device):
    s, x = Script(device), randn(4, 8)
    y = s.g.identity(s.input(x)).set_data_type(cudnn.data_type.BFLOAT16)
    close(s.run(y), x.bfloat16(), rtol=0, atol=0)


def test_a_result_has_the_strides_of_the_input_of_its_dims(device):
    s, x = Script(device), channels_last(randn(2, 4, 3, 3))
    y = s.g.add(s.input(randn(1, 4, 1, 1)), s.input(x))
    assert s.run(y).stride() == x.stride()


def test_a_boolean_is_a_bit_unless_its_buffer_holds_bools(device):
    s, x = Script(device), randn(2, 16)
    mask = s.g.cmp_gt(s.input(x), s.input(torch.zeros(1, 1)))
    assert torch.equal(s.run(mask.set_data_type(cudnn.data_type.BOOLEAN)), x > 0)

    bits = s.pack[mask] = torch.zeros(4, dtype=torch.uint8, device=device)
    s.execute()
    assert bits.tolist() == ((x > 0).view(4, 8) << torch.arange(8)).sum(1).tolist()

    s = Script(device)
    packed = s.input(
        bits, dim=[2, 16], stride=[16, 1], data_type=cudnn.data_type.BOOLEAN
    )
    close(s.run(s.g.mul(s.input(x), packed)), x.relu())


@pytest.mark.parametrize("mode", REDUCTIONS)
def test_reduction(device, mode):
    s, x = Script(device), randn(2, 5, 4)
    x[0, 0, 0] = 0
    y = s.g.reduction(s.input(x), cudnn.reduction_mode[mode]).set_dim([2, 1, 4])
    close(s.run(y), REDUCTIONS[mode](x))


def test_a_reduction_without_dims_takes_each_element_alone(device):
    s, x = Script(device), randn(2, 5)
    close(s.run(s.g.reduction(s.input(x), cudnn.reduction_mode.AMAX)), x.abs())


def test_two_slices_of_one_tensor_with_steps(device):
    s, x = Script(device), randn(6, 10)
    given = s.input(x)
    even = s.g.slice(given, [slice(1, None), slice(0, None, 2)])
    odd = s.g.slice(given, [slice(None, -1), slice(1, None, 2)])
    close(s.run(s.g.sub(even, odd)), x[1:, ::2] - x[:-1, 1::2])
    assert even.get_stride() == [10, 2]

    s.g.slice(given, [slice(None, None, -1)])
    with pytest.raises(
        cudnn.cudnnGraphNotSupportedError, match="steps must be positive"
    ):
        s.g.validate()


def test_reshape_views_memory_or_keeps_the_logical_order(device):
    s, x = Script(device), channels_last(randn(2, 4, 3, 5))
    given = s.input(x)
    view = s.g.reshape(given).set_dim([6, 20]).set_stride([1, 6])
    logical = s.g.reshape(given, reshape_mode=cudnn.reshape_mode.LOGICAL).set_dim(
        [8, 15]
    )
    view, logical = s.run(s.g.identity(view), logical)
    close(view, x.as_strided([6, 20], [1, 6]))
    close(logical, x.reshape(8, 15))

    s.g.reshape(given).set_dim([6, 20]).set_stride([40, 2])
    with pytest.raises(ValueError, match="are not the memory of"):
        s.g.validate()


def test_transpose_and_concatenate(device):
    s, a, b = Script(device), randn(2, 3, 4), randn(4, 5, 3, dtype=torch.float16)
    turned = s.g.transpose(s.input(a), [2, 0, 1])
    y = s.g.concatenate([turned, s.input(b)], axis=1).set_data_type(FLOAT)
    close(s.run(y), torch.cat([a.permute(2, 0, 1), b], 1))
    assert turned.get_stride() == [1, 12, 4]
