"""Every ATen op that the backend translates, on PyTorch's own samples (`OpInfo`).

Samples run eagerly, forward and backward. Each ATen call that they make is made again
through a graph of that one node.
"""

import collections
import itertools
import warnings

import pytest
import torch
from single_ops import through_sednn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from sednn.torch.dynamo.translator import RULES

aten = torch.ops.aten

# No single call shows these. test_eager_semantics.py has writes and changing sizes.
UNSAMPLED = {aten.copy_.default, aten.sym_size.int, aten.sym_numel.default}
# PyTorch has no samples of these. test_special_products.py has them.
UNSAMPLED |= {
    aten._grouped_mm.default,
    aten._int_mm.default,
    aten._scaled_mm.default,
    aten._weight_int4pack_mm.default,
    aten._weight_int8pack_mm.default,
}
OPS = sorted(
    (op for op in RULES.keys() - UNSAMPLED if op.namespace in ("aten", "prims")),
    key=str,
)
NAMES = {op.overloadpacket.__name__ for op in OPS}
# Those that reach our ops under other names.
CALLERS = {
    *("__getitem__", "__rpow__", "__rsub__", "linalg.vector_norm", "matmul", "to"),
    *("adaptive_avg_pool2d", "adaptive_avg_pool3d", "max_pool2d", "max_pool3d"),
    *("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d"),
    *("batch_norm", "group_norm", "layer_norm", "nll_loss", "pad", "softmax"),
    *("logsigmoid", "prelu"),
}
# Of an element, plus this much of the largest.
TOLERANCES = {torch.float64: 1e-12, torch.float32: 2e-5, torch.bfloat16: 2e-2}
# The samples that each type takes of an `OpInfo`, evenly spaced.
SAMPLES = {torch.float32: 60, torch.bfloat16: 4, torch.int64: 6, torch.bool: 4}
# Each call compiles kernels for a GPU, so it takes only these of an op's calls.
GPU_TURNS = (4, 16, 64)


def leaves_of(result):
    return [x for x in tree_leaves(result) if x is not None]


def assert_near(got, want):
    for x, y in zip(got, want, strict=True):
        bound = TOLERANCES.get(x.dtype, 2e-3) if x.is_floating_point() else 0
        largest = y.double().nan_to_num(0, 0, 0).abs().max().item() if y.numel() else 0
        torch.testing.assert_close(
            x, y.to(x.dtype), rtol=bound, atol=bound * max(largest, 1), equal_nan=True
        )


def arguments(op, args, kwargs):
    schema = op._schema.arguments
    defaults = {a.name: a.default_value for a in schema}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def check(op, args, kwargs):
    """Returns whether the backend took the call."""
    if (got := through_sednn(op, args, kwargs)) is None:
        return False
    want = leaves_of(op(*args, **kwargs))
    assert [(x.shape, x.dtype) for x in got] == [(y.shape, y.dtype) for y in want]
    if torch.Tag.nondeterministic_seeded in op.tags or "empty" in str(op):
        return True
    if op is aten.native_layer_norm_backward.default and args[1].numel() == 1:
        # dx is 0, but PyTorch's f32 gives its rounding error over sqrt(epsilon).
        want = leaves_of(op(*tree_map_only(torch.Tensor, torch.Tensor.double, args)))
    if op is aten.nll_loss2d_forward.default and args[0].is_cuda and args[3] == 0:
        # Without a reduction, PyTorch's kernel never writes the total weight.
        want[1].zero_()
    if op in (aten.topk.default, aten.sort.default) and args[0].dim():
        # Of equal elements, eager may name any. Unless it sorts, in any order.
        axis = arguments(op, args, kwargs)["dim"]
        assert_near(got[:1], [args[0].gather(axis, got[1])])
        assert got[1].sort(axis)[0].diff(dim=axis).all()
        got, want = got[:1], want[:1]
        if not arguments(op, args, kwargs).get("sorted", True):
            got, want = ([xs[0].sort(axis)[0]] for xs in (got, want))
    assert_near(got, want)
    return True


def relatives(op, args, kwargs):
    """Calls on the same sample of overloads that only tracing, or a number, reaches."""
    packet, first = op.overloadpacket, args[0] if args else None
    numbers = [
        x.flatten()[0].item() if isinstance(x, torch.Tensor) and x.numel() else None
        for x in args
    ]
    if packet in (aten.bitwise_left_shift, aten.bitwise_right_shift):
        shift = aten.__lshift__ if "left" in str(op) else aten.__rshift__
        yield shift.Tensor, args, {}
        yield shift.Scalar, (first, 3), {}
    elif op is aten.addcmul.default and first.is_floating_point():
        yield torch.ops.prims.fma.default, args[:3], {}
    elif op is aten.index.Tensor and torch.bool not in [
        x.dtype for x in leaves_of(args[1])
    ]:
        yield aten._unsafe_index.Tensor, args, {}
    elif op is aten.index_put.default:
        yield aten._unsafe_index_put.default, args, {}
    elif op is aten.sort.stable:
        yield (
            aten.sort.default,
            args,
            {k: kwargs[k] for k in kwargs.keys() - {"stable"}},
        )
    elif op is aten.mm.default and first.is_floating_point() and first.numel():
        gain = first[:, :1].clone()
        yield aten._weight_norm_interface.default, (first.contiguous(), gain), {}
        norm = first.float().norm(dim=1, keepdim=True)
        given = (first.contiguous().cos(), first.contiguous(), gain, norm, 0)
        yield aten._weight_norm_interface_backward.default, given, {}
    elif op is aten.pow.Tensor_Tensor and numbers[0] is not None and numbers[0] > 0:
        yield aten.pow.Scalar, (float(numbers[0]), args[1]), {}
    elif packet in (aten.clamp, aten.clamp_min, aten.clamp_max) and any(numbers[1:]):
        yield packet.default, (first, *numbers[1:]), {}
    elif (
        op._overloadname in ("Tensor", "Tensor_mode") and len(args) == 2 and numbers[1]
    ):
        name = op._overloadname.replace("Tensor", "Scalar")
        yield getattr(packet, name, None), (first, numbers[1]), kwargs
    elif op is aten.fill_.Scalar:
        yield aten.fill.Scalar, args, {}
        yield aten.fill.Tensor, (first, first.new_full((), args[1])), {}
    elif op is aten._softmax.default:
        yield aten._safe_softmax.default, args[:2], {}
    elif op is aten._to_copy.default and kwargs.get("dtype"):
        yield torch.ops.prims.convert_element_type.default, (first, kwargs["dtype"]), {}
    elif op is aten.randn.default:
        yield aten.rand.default, args, kwargs
        yield aten.randn.generator, args, {**kwargs, "generator": None}
    elif op is aten.clone.default and first.is_floating_point() and first.numel():
        for other in (aten.alias, aten.lift_fresh_copy, aten.rand_like):
            yield other.default, args, {}
        yield aten.copy.default, (first, -first), {}
        yield aten.bernoulli.p, (first, 0.5), {}
        yield aten.native_dropout.default, (first, 0.5, True), {}
    elif op in (aten.native_batch_norm.default, aten.cudnn_batch_norm.default):
        if args[3] is None:
            yield aten._native_batch_norm_legit.no_stats, (*args[:3], *args[5:]), {}
        elif (
            args[5] and first.dtype == torch.float32
        ):  # Else tracing gives other types.
            yield aten._native_batch_norm_legit_functional.default, args, {}
        elif not args[5]:
            inference = aten._native_batch_norm_legit_no_training.default
            yield inference, (*args[:5], *args[6:]), {}


def describe(x):
    is_tensor = isinstance(x, torch.Tensor)
    return (x.dtype, tuple(x.shape), x.stride()) if is_tensor else x


class Replay(TorchDispatchMode):
    def __init__(self, turns=None):
        """With `turns`, an op that has passed is tried again only at those calls."""
        super().__init__()
        self._turns = turns
        self.passed = collections.Counter()
        self.failures = collections.defaultdict(list)
        self._seen = collections.defaultdict(set)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        call = (op, args, kwargs or {})
        result = op(*args, **call[2])
        for other in (call, *relatives(*call)):
            self._replay(*other)
        return result

    def _replay(self, op, args, kwargs):
        call, seen = str(tree_map(describe, (args, kwargs))), self._seen[op]
        if op not in RULES or op in UNSAMPLED or call in seen:
            return
        seen.add(call)
        if not (self._turns and self.passed[op]) or len(seen) in self._turns:
            try:
                self.passed[op] += check(op, args, kwargs)
            except Exception as error:
                self.failures[op].append(f"{call}: {error!r}")


def samples_of(info, device, dtype, count):
    learns = info.supports_autograd and dtype in info.supported_backward_dtypes(device)
    learns = learns and dtype.is_floating_point
    samples = list(info.sample_inputs(device, dtype, requires_grad=learns))
    return samples[:: -(-len(samples) // count) or 1]


def both_passes(function, sample):
    given = (sample.input, *sample.args)
    results = tree_leaves(function(*given, **sample.kwargs))
    leaves, roots = (
        [x for x in tree_leaves(xs) if isinstance(x, torch.Tensor) and x.requires_grad]
        for xs in (given, results)
    )
    if not roots or not leaves:
        return results
    seeds = [torch.arange(y.numel()).cos().view(y.shape).to(y) for y in roots]
    return [*results, *torch.autograd.grad(roots, leaves, seeds, allow_unused=True)]


def replay_samples(infos, device):
    replay = Replay(GPU_TURNS if device != "cpu" else None)
    for info, (dtype, count) in itertools.product(infos, SAMPLES.items()):
        if dtype in info.supported_dtypes(device):
            for sample in samples_of(info, device, dtype, count):
                try:
                    with replay:
                        both_passes(info.op, sample)
                except RuntimeError as error:  # The other samples still count.
                    replay.failures["eager"].append(f"{info.name}: {error}")
    return replay


@pytest.fixture(
    scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def replay(request):
    from torch.testing._internal.common_methods_invocations import op_db  # Slow.

    wanted = {*NAMES, *CALLERS}
    infos = [i for i in op_db if i.name.removeprefix("nn.functional.") in wanted]
    with (
        warnings.catch_warnings(action="ignore"),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
    ):
        # As PyTorch's tests name it. Plain "cuda" gets samples that eager refuses.
        return replay_samples(infos, request.param.replace("cuda", "cuda:0"))


def test_pytorch_runs_every_sample(replay):
    assert not replay.failures["eager"]


@pytest.mark.parametrize("op", OPS, ids=str)
def test_samples_pass(replay, op, record_property):
    record_property("calls", replay.passed[op])
    failures = replay.failures[op]
    assert not failures, f"{len(failures)} failed:\n" + "\n".join(failures[:3])
    assert replay.passed[op] > 0, "no sample reaches it"
