import copy
import inspect
import pickle

import pytest
import torch
from norm_checks import PlainNorm, randomized, results
from torch.testing import assert_close

import sednn
from sednn.torch import BatchNorm2d_NHWC, bnp

CLOSE = {"rtol": 1e-4, "atol": 1e-5}


@pytest.fixture
def images(device):
    torch.manual_seed(0)
    return lambda count, channels=6: list(
        (torch.randn(count, 3, 4, 5, channels) + 0.5).to(device)
    )


def pair(device, channels=6, **keywords):
    theirs = randomized(PlainNorm(channels, **keywords)).to(device)
    ours = BatchNorm2d_NHWC(channels, **keywords).to(device)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


@pytest.mark.parametrize("channels", [6, 64])
@pytest.mark.parametrize(("relu", "operands"), [(False, 1), (True, 1), (True, 2)])
def test_trains_and_evaluates_as_batch_norm(device, images, channels, relu, operands):
    ours, theirs = pair(device, channels, fuse_relu=relu)
    for training in (True, True, False):
        given = images(1 + operands, channels)
        got, want = (results(m.train(training), *given) for m in (ours, theirs))
        assert_close(got, want, **CLOSE)


@pytest.mark.parametrize(
    "settings",
    [{"momentum": None}, {"momentum": 0.5, "eps": 0.1}, {"track_running_stats": False}],
)
def test_honours_the_attributes_of_batch_norm(device, images, settings):
    ours, theirs = pair(device)
    for module in (ours, theirs):
        vars(module).update(settings)
    for _ in range(3):
        given = [x.transpose(1, 2) for x in images(2)]
        assert_close(results(ours, *given), results(theirs, *given), **CLOSE)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("narrow_state", [False, True])
def test_16_bit_images(device, images, dtype, narrow_state):
    ours, theirs = pair(device, 16)
    if narrow_state:
        theirs.load_state_dict(ours.to(dtype).state_dict())
    given = [x.to(dtype) for x in images(2, 16)]
    got = results(ours, *given)
    assert got[0].dtype == got[1][0].dtype == dtype
    want = results(theirs, *(x.float() for x in given))
    rounding = torch.finfo(dtype).eps
    assert_close(got, want, check_dtype=False, rtol=rounding, atol=1e-4)


def test_an_empty_batch_leaves_the_statistics(device, images):
    ours, theirs = pair(device, fuse_relu=True)
    given = [x[:0] for x in images(3)]
    assert_close(results(ours, *given), results(theirs, *given))


def test_survives_copies_and_the_compiler(device, images):
    ours, theirs = pair(device, fuse_relu=True)
    x, z = images(2)
    assert_close(ours(x, z), theirs(x, z), **CLOSE)
    again = torch.compile(pickle.loads(pickle.dumps(ours)), backend="eager")
    assert_close(again(x, z), copy.deepcopy(theirs)(x, z), **CLOSE)


def test_has_the_constructor_of_apex():
    parameters = inspect.signature(BatchNorm2d_NHWC).parameters.values()
    assert [(p.name, p.default) for p in parameters][1:6] == [
        ("fuse_relu", False),
        ("bn_group", 1),
        ("max_cta_per_sm", 2),
        ("cta_launch_margin", 12),
        ("multi_stream", False),
    ]


def test_refusals_name_the_cause(device, images):
    x, z = images(2)
    for keywords, arguments, message in [
        ({"max_cta_per_sm": 0}, (), "max_cta_per_sm must be at least 1"),
        ({"bn_group": 2}, (), "needs a torch.distributed world"),
        ({"exchange": "pigeon"}, (), "exchange must be one of"),
        ({}, (x, z), "z needs fuse_relu"),
        ({"fuse_relu": True}, (x, z.half()), "z must be torch.float32"),
        ({}, (x.permute(0, 3, 1, 2),), r"scale must be torch.float32\[5\]"),
        ({}, (x[0],), r"x must be \[N, H, W, C\]"),
        ({}, (x.double(),), "got f64"),
    ]:
        with pytest.raises(sednn.InvalidArgumentError, match=message):
            BatchNorm2d_NHWC(6, **keywords).to(device)(*arguments)


ALONE = (None, None, None, None, 1, None, 1, 120, False)  # my_data to coop.


@pytest.mark.parametrize("add", [False, True])
def test_the_functions_of_apex(device, images, add):
    theirs = randomized(PlainNorm(6, True, momentum=0.25, eps=0.01)).to(device)
    dy, x, *z = images(2 + add)
    state = [t.clone() for t in theirs.state_dict().values()][:4]
    mean, inv_std = torch.empty(2, 6, device=device)
    bitmask = torch.empty((x.numel() + 31) // 32, dtype=torch.int32, device=device)
    if add:
        shared = (*state, mean, inv_std, bitmask, None, 0.25, 0.01, *ALONE)
        y = bnp.bn_addrelu_fwd_nhwc(x, *z, *shared)
        gradients = bnp.bn_addrelu_bwd_nhwc(x, dy, *shared)
        evaluated = bnp.bn_addrelu_fwd_eval_nhwc(x, *z, *state, None, 1, 0.25, 0.01)
        with pytest.raises(
            sednn.InvalidArgumentError, match='"bitmask" needs 45 bytes'
        ):
            bnp.bn_addrelu_bwd_nhwc(x, dy, *shared[:6], bitmask[:1], *shared[7:])
    else:
        shared = (*state, mean, inv_std, None, 0.25, 0.01, True, *ALONE)
        y = bnp.bn_fwd_nhwc(x, *shared)
        gradients = bnp.bn_bwd_nhwc(x, dy, *shared)
        evaluated = bnp.bn_fwd_eval_nhwc(x, *state, None, 1, 0.25, 0.01, True)
    *want, after = results(theirs, dy, x, *z)
    assert_close([y, gradients], want, **CLOSE)
    assert_close(state, list(after.values())[:4], **CLOSE)
    assert_close(evaluated, theirs.eval()(x, *z), **CLOSE)
    variance, want_mean = torch.var_mean(x, (0, 1, 2), correction=0)
    assert_close((mean, inv_std), (want_mean, (variance + 0.01).rsqrt()), **CLOSE)


OCCUPANCIES = [
    bnp.bn_fwd_nhwc_occupancy,
    bnp.bn_bwd_nhwc_occupancy,
    bnp.bn_addrelu_fwd_nhwc_occupancy,
    bnp.bn_addrelu_bwd_nhwc_occupancy,
]


@pytest.mark.gpu
def test_occupancies_and_bad_handles():
    assert all(1 <= occupancy() <= 2 for occupancy in OCCUPANCIES)
    with pytest.raises(sednn.InvalidArgumentError, match="has 64 bytes, got 3"):
        bnp.get_remote_data_ptr(torch.zeros(3, dtype=torch.uint8), 0)
    with pytest.raises(sednn.InvalidArgumentError, match="not open"):
        bnp.close_remote_data(torch.zeros(64, dtype=torch.uint8))


def test_what_needs_a_gpu_says_so(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for occupancy in OCCUPANCIES:
        with pytest.raises(sednn.UnsupportedError, match="GPU"):
            occupancy()


@pytest.mark.gpu
def test_a_cuda_graph_replays_training():
    ours, theirs = pair("cuda", 64, fuse_relu=True)
    x, z = torch.randn(2, 8, 7, 7, 64, device="cuda")
    with torch.no_grad():
        ours(x, z), theirs(x, z)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = ours(x, z)
        for _ in range(2):
            x.normal_()
            graph.replay()
            assert_close(y, theirs(x, z), **CLOSE)
    assert_close(ours.state_dict(), theirs.state_dict(), **CLOSE)
