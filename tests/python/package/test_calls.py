import concurrent.futures
import ctypes
import gc
import importlib
import weakref

import numpy as np
import pytest
import torch

import sednn

SCALED = """
    input x: f32[2,3]
    input w: f32[3,4]
    scalar gain: f32
    output y = mul(softmax(matmul(x, w)), gain)
    output top = reduce_max(x, axes=[1])"""
X = np.arange(6, dtype=np.float32).reshape(2, 3) / 4
W = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)
Y = 2 * np.exp(X @ W) / np.exp(X @ W).sum(1, keepdims=True)


def on_jax(x, device):
    jax = importlib.import_module("jax")
    return jax.device_put(x, jax.devices("gpu" if device == "cuda" else "cpu")[0])


MAKERS = {
    "numpy": lambda x, device: x.copy(),
    "torch": lambda x, device: torch.tensor(x, device=device),
    "jax": on_jax,
    "cupy": lambda x, device: importlib.import_module("cupy").asarray(x),
}
PLACES = [(name, "cpu") for name in ("numpy", "torch", "jax")] + [
    pytest.param(name, "cuda", marks=pytest.mark.gpu)
    for name in ("torch", "jax", "cupy")
]


def assert_close(got, want):
    np.testing.assert_allclose(got.tolist(), want, rtol=1e-5)


def compiled(text, device="cpu"):
    return sednn.compile(text, device, allow_tf32=False, tuning="off")


@pytest.mark.parametrize(("framework", "device"), PLACES)
def test_outputs_are_of_the_callers_kind(framework, device):
    x, w = (MAKERS[framework](a, device) for a in (X, W))
    executable = compiled(SCALED, device)
    first, _ = executable(x, w, 2)
    second, top = executable(x, gain=np.float32(4), w=w)
    assert type(first) is type(top) is type(x)
    assert_close(first, Y)
    assert_close(second, 2 * Y)
    assert_close(top, X.max(1))


@pytest.mark.parametrize(("framework", "device"), PLACES)
def test_strides_and_aliases_are_honoured_or_refused(framework, device):
    x = MAKERS[framework](X, device)
    strided = compiled("input x: f32[2,3]\noutput y = neg(x) strides[1,4]", device)
    in_place = compiled("input x: f32[2,3]\noutput y = add(x, 1) aliases x", device)
    if framework == "jax":
        with pytest.raises(sednn.InvalidArgumentError, match=r'"y".*row-major'):
            strided(x)
        with pytest.raises(sednn.InvalidArgumentError, match=r'"y".*JAX'):
            in_place(x)
        return
    assert_close(strided(x), -X)
    assert in_place(x) is x
    assert_close(x, X + 1)


@pytest.mark.parametrize(
    "name",
    "float64 float16 bfloat16 float8_e4m3fn float8_e5m2 int64 int32 int8 uint8 bool".split(),  # noqa: SIM905
)
def test_every_type_travels_both_ways(name, device):
    x = torch.tensor([0, 1, 3, 96], device=device).float().to(getattr(torch, name))
    b = sednn.Builder()
    value = b.input_like("x", x)
    b.output("wide", b.convert(value, to="f32"))
    b.output("same", b.identity(value))
    wide, same = compiled(b.build(), device)(x)
    assert same.dtype == x.dtype
    assert wide.tolist() == same.float().tolist() == x.float().tolist()


def test_a_scalar_does_not_decide_on_the_framework(device):
    executable = compiled(
        "scalar a: f32\ninput x: f32[2,3]\noutput y = mul(x, a)", device
    )
    x = torch.tensor(X, device=device)
    y = executable(np.array(2.0), x)
    assert y.device == x.device
    assert_close(y, 2 * X)


def test_bits_travel_as_a_row_of_bytes():
    x = np.arange(-5, 6, dtype=np.float32)
    bits = compiled("input x: f32[11]\noutput y = convert(cmp_gt(x, 0), to=b1)")(x)
    assert np.unpackbits(bits, count=11, bitorder="little").tolist() == (x > 0).tolist()
    unpack = compiled("input x: b1[11]\noutput y = convert(x, to=bool)")
    assert unpack(bits).tolist() == (x > 0).tolist()
    for wrong in (bits[:1], x > 0, bits.view(np.int16)):
        with pytest.raises(sednn.InvalidArgumentError, match='input "x"'):
            unpack(wrong)


def test_empty_unaligned_and_absent_inputs_work():
    total = compiled("input x: f32[0,3]\noutput y = reduce_sum(x, axes=[0])")
    assert total(torch.empty(0, 3)).tolist() == [0, 0, 0]
    assert compiled("output y = iota(dims=[3])")().tolist() == [0, 1, 2]
    negate = compiled("input x: f32[5]\noutput y = neg(x)")
    assert_close(negate(X.ravel()[1:]), -X.ravel()[1:])
    assert negate(torch.ones(5, requires_grad=True)).tolist() == [-1] * 5


def test_given_outputs_are_filled(device):
    x, w = (torch.tensor(a, device=device) for a in (X, W))
    executable = compiled(SCALED, device)
    y, top = torch.empty(2, 4, device=device), torch.empty(2, device=device)
    assert executable(x, w, 1, out=[y, top])[1] is top
    assert executable(x, w, 2, out={"y": y})[0] is y
    assert_close(y, Y)
    assert_close(top, X.max(1))


class Copier:
    """An array that exports copies of itself."""

    def __dlpack__(self, **keywords):
        return X.__dlpack__(copy=True, **keywords)

    def __dlpack_device__(self):
        return X.__dlpack_device__()


class FromTheFuture(Copier):
    """An array whose capsule is of DLPack 2."""

    def __dlpack__(self, **keywords):
        capsule = X.__dlpack__(**keywords)
        signature = ctypes.PYFUNCTYPE(
            ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
        )
        pointer = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
        ctypes.c_uint32.from_address(pointer(capsule, b"dltensor_versioned")).value = 2
        return capsule


READ_ONLY = np.empty((2, 4), np.float32)
READ_ONLY.flags.writeable = False
WRONG_CALLS = {
    r'input "x": needs f32\[2,3\], got f64\[2,3\]': {"x": X.astype(float)},
    r'input "x": needs f32\[2,3\], got f32\[3,2\]': {"x": X.reshape(3, 2)},
    r'input "x": needs the strides \[3,1\], got \[1,2\]': {"x": np.asfortranarray(X)},
    r'input "x": needs the strides \[3,1\], got \[-3,1\]': {"x": X[::-1]},
    r'input "x": needs the strides \[3,1\], got \[0,1\]': {
        "x": torch.ones(3).expand(2, 3)
    },
    'input "x": sednn has no type for complex64': {"x": X.astype(np.complex64)},
    'input "x": DLPack cannot carry it.*byte order': {"x": X.astype(">f4")},
    'input "x": DLPack cannot carry it': {"x": torch.empty(2, 3, device="meta")},
    'input "x": DLPack cannot carry': {"x": torch.ones(2, 3).to_sparse()},
    'input "x": DLPack gives only a copy': {"x": Copier()},
    'input "x": it comes in DLPack.s version 2': {"x": FromTheFuture()},
    'input "x": needs an array, got list': {"x": X.tolist()},
    'input "x": needs an array, got int': {"x": X.ctypes.data},
    'input "x": needs an array, got NoneType': {"x": None},
    'scalar "gain": needs a number.*str': {"gain": "2"},
    'input "z" is unknown': {"z": X},
    'output "y": is read-only': {"out": {"y": READ_ONLY}},
    'output "top" is missing': {"out": np.empty((2, 4), np.float32)},
    'output "top".*overlaps|overlaps output "top"': {"out": {"top": X[0, :2]}},
    "no CUDA streams": {"stream": 5},
}


@pytest.mark.parametrize("message", WRONG_CALLS)
def test_a_wrong_operand_is_named(message):
    with pytest.raises(sednn.InvalidArgumentError, match=message):
        compiled(SCALED)(**{"x": X, "w": W, "gain": 2} | WRONG_CALLS[message])


@pytest.mark.parametrize("raw", [False, True])
def test_run_overwrites_no_array_of_jax(raw):
    negate = compiled("input x: f32[2,3]\noutput y = neg(x)")
    x = on_jax(X, "cpu")
    for y in (on_jax(X.copy(), "cpu"), negate(x)):
        before = y.tolist()
        with pytest.raises(sednn.InvalidArgumentError, match=r'"y".*JAX forbids'):
            negate.run([on_jax(2 * X, "cpu"), y], raw=raw)
        assert y.tolist() == before


def test_a_lazily_negated_tensor_is_refused():
    negated = torch.tensor([1j]).conj().imag
    with pytest.raises(sednn.InvalidArgumentError, match='input "x".*resolve_neg'):  # noqa: RUF043
        compiled("input x: f32[1]\noutput y = identity(x)")(negated)


def test_an_integer_scalar_is_never_rounded():
    executable = compiled("scalar n: i32\noutput y = add(n, 1)")
    assert executable(np.int64(-5)).item() == -4
    for wrong in (2**31, 2**70, 1.5, np.float32(1.5)):
        with pytest.raises(sednn.InvalidArgumentError, match='scalar "n"'):
            executable(wrong)


def test_run_takes_a_workspace_at_any_address_and_raw_addresses():
    executable = compiled(SCALED)
    y, top = np.empty((2, 4), np.float32), np.empty(2, np.float32)
    memory = np.empty(executable.workspace_size + 1, np.uint8)
    executable.run([X.ctypes.data, W.ravel(), 2, y, top], memory[1:], raw=True)
    assert_close(y, Y)
    with pytest.raises(sednn.InvalidArgumentError, match="workspace needs"):
        executable.run([X, W, 2, y, top], memory[:8])
    with pytest.raises(sednn.InvalidArgumentError, match='"w" needs 48 bytes'):
        executable.run([X, W[0], 2, y, top], raw=True)


def test_a_bound_executable_keeps_its_weights_and_uses_the_allocator(device):
    unbound = compiled(
        "weight w: f32[3]\ninput x: f32[3]\noutput y = add(mul(x, w), exp(w))", device
    )
    x = torch.ones(3, device=device)
    with pytest.raises(sednn.Error, match="weights"):
        unbound(x)
    with pytest.raises(sednn.InvalidArgumentError, match='"w" is missing'):
        unbound.bind({})
    sizes = []

    def allocate(size):
        sizes.append(size)
        return torch.empty(size, dtype=torch.uint8, device=device)

    bound = unbound.bind({"w": torch.arange(3.0, device=device), "more": 0}, allocate)
    gc.collect()
    torch.full([3], torch.nan, device=device)
    assert sizes
    assert_close(bound(x), np.arange(3) + np.exp(np.arange(3)))
    with pytest.raises(ZeroDivisionError):
        unbound.bind({"w": x}, lambda size: 1 / 0)
    with pytest.raises(sednn.InvalidArgumentError, match="allocator's result"):
        unbound.bind({"w": x}, lambda size: allocate(1))


@pytest.mark.parametrize("part", [lambda e: e.record(X), lambda e: e.run])
def test_what_comes_of_a_bound_executable_keeps_its_weights(part):
    w = X.copy()
    weight = weakref.ref(w)
    unbound = compiled("weight w: f32[2,3]\ninput x: f32[2,3]\noutput y = mul(x, w)")
    kept = part(unbound.bind({"w": w}))
    del w
    assert weight() is not None
    del kept
    assert weight() is None


def test_a_recording_replays_on_what_its_inputs_hold(device):
    x, w = torch.zeros(2, 3, device=device), torch.tensor(W, device=device)
    replay = compiled(SCALED, device).record(x, w, 2)
    gc.collect()
    assert_close(replay()[0], np.full((2, 4), 0.5))
    x.copy_(torch.tensor(X))
    assert_close(replay()[0], Y)


def test_threads_share_an_executable(device):
    executable = compiled(SCALED, device)
    x, w = (torch.tensor(a, device=device) for a in (X, W))
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda gain: executable(x, w, gain)[0], range(200)))
    for gain, y in enumerate(results):
        assert_close(y, gain / 2 * Y)


@pytest.mark.gpu
def test_an_array_on_another_device_is_named():
    with pytest.raises(sednn.InvalidArgumentError, match='"w": is on cpu'):
        compiled(SCALED, "cuda")(torch.tensor(X, device="cuda"), W, 2)
    with pytest.raises(sednn.InvalidArgumentError, match='"w": is on cuda:0'):
        compiled(SCALED)(X, torch.tensor(W, device="cuda"), 2)


@pytest.mark.gpu
def test_work_follows_the_current_stream_and_its_capture():
    executable = compiled(SCALED, "cuda")
    x, w = torch.zeros(2, 3, device="cuda"), torch.tensor(W, device="cuda")
    late = torch.tensor(X, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.copy_(late)
        assert_close(executable(x, w, 2)[0], Y)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y, _ = executable(x, w, 2)
    x.zero_()
    graph.replay()
    assert_close(y, np.full((2, 4), 0.5))


@pytest.mark.gpu
@pytest.mark.parametrize("how", ["call", "replay", "given stream"])
def test_a_call_takes_its_place_in_the_stream_of_every_framework(how):
    cupy = importlib.import_module("cupy")
    add = compiled("input a: f32[4]\ninput b: f32[4]\noutput y = add(a, b)", "cuda")
    a = cupy.ones(4, "float32")
    b, y, seen = (torch.zeros(4, device="cuda") for _ in range(3))
    of_torch, of_cupy, third = (torch.cuda.Stream() for _ in range(3))
    call = {
        "call": lambda: add(a, b, out=y),
        "replay": add.record(a, b, out=y),
        "given stream": lambda: add.run([a, b, y], stream=third.cuda_stream),
    }[how]
    # The first round loads the kernels, which may wait for the device.
    for value, late in enumerate((of_torch, of_torch, of_cupy, third), 1):
        torch.cuda.synchronize()
        with torch.cuda.stream(late):
            torch.cuda._sleep(200_000_000)
        with torch.cuda.stream(of_torch), cupy.cuda.ExternalStream(of_cupy.cuda_stream):
            a.fill(value)
            b.fill_(10 * value)
            call()
            if how == "given stream":  # Its caller decides who waits for it.
                torch.cuda.synchronize()
            seen.copy_(y)
            a.fill(0)
            b.fill_(0)
        torch.cuda.synchronize()
        assert seen.tolist() == [11 * value] * 4


@pytest.mark.gpu
def test_cupy_captures_a_call():
    cupy = importlib.import_module("cupy")
    executable = compiled(SCALED, "cuda")
    x, w = cupy.zeros((2, 3), "float32"), cupy.asarray(W)
    with cupy.cuda.Stream() as stream:
        executable(x, w, 2)  # Leaves memory in the pool, which a capture cannot grow.
        gc.collect()
        stream.begin_capture()
        sednn.Builder().input_like("x", x)  # Reading an array queues nothing.
        y, _ = executable(x, w, 2)
        graph = stream.end_capture()
        x.set(X)
        graph.launch(stream)
        assert_close(y, Y)
