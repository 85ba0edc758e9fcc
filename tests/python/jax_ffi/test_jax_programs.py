"""Whole XLA programs: sharded, saved, cached, and recorded in command buffers."""

import base64
import os
import re
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, PartitionSpec
from jax_checks import assert_close, normal, plain_norm

import sednn
import sednn.jax

OURS = (sednn.jax.conv, sednn.jax.layer_norm, sednn.jax.attention, sednn.jax.rms_norm)
JAXS = (
    jax.lax.conv_general_dilated,
    plain_norm,
    jax.nn.dot_product_attention,
    partial(plain_norm, center=False),
)
OUR_CALLS = [jax.export.DisabledSafetyCheck.custom_call("sednn")]


def loss(ops, parameters, x):
    conv, layer_norm, attention, rms_norm = ops
    w, scale, bias, gain = parameters
    h = conv(x, w, (1,), "SAME", dimension_numbers=("NWC", "WIO", "NWC"))
    h = layer_norm(h, scale, bias).reshape(*h.shape[:2], 2, 8)
    return jnp.mean(jnp.sin(rms_norm(attention(h, h, h, is_causal=True), gain)))


def step(loss, parameters, x):
    value, gradients = jax.value_and_grad(loss)(parameters, x)
    return value, gradients, jax.tree.map(lambda p, g: p - g, parameters, gradients)


@pytest.fixture(scope="module")
def on_one_device():
    with jax.default_device(jax.devices("cpu")[0]):
        x, *parameters = map(np.asarray, normal((8, 6, 4), (3, 4, 16), 16, 16, 8))
        return parameters, x, jax.jit(partial(step, partial(loss, JAXS)))(parameters, x)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_step_over_all_devices_matches_one(
    on_one_device, axis_type, device, on_device
):
    """There are four CPU devices."""
    parameters, x, want = on_one_device
    devices = jax.devices(device)[:8]
    mesh = jax.make_mesh((len(devices),), ("batch",), (axis_type,), devices=devices)

    @jax.shard_map(
        in_specs=(PartitionSpec(), PartitionSpec("batch")), out_specs=PartitionSpec()
    )
    def sharded_loss(parameters, x):
        assert len(x) == 8 // len(devices)
        return jax.lax.pmean(loss(OURS, parameters, x), "batch")

    with jax.set_mesh(mesh):
        x = jax.device_put(x, PartitionSpec("batch"))
        got = jax.jit(partial(step, sharded_loss))(parameters, x)
    assert len(got[0].devices()) == (4 if device == "cpu" else len(devices))
    assert_close(got, want, 2e-5)


def test_equal_calls_compile_once_and_runs_not_at_all(monkeypatch, on_device):
    compiled = []
    original = sednn.compile
    monkeypatch.setattr(
        sednn, "compile", lambda *a, **k: compiled.append(a) or original(*a, **k)
    )
    (x,) = normal((3, 24))
    twice = jax.jit(lambda x: sednn.jax.rms_norm(sednn.jax.rms_norm(x) + 1))
    lowered = twice.lower(x)
    assert len(compiled) == 1
    assert "callback" not in lowered.as_text()
    want = plain_norm(plain_norm(x, center=False) + 1, center=False)
    assert_close(lowered.compile()(x), want)
    assert len(compiled) == 1


IN_ANOTHER_PROCESS = """
import sys
import jax, numpy as np
import sednn.jax

jax.config.update("jax_compilation_cache_dir", "xla")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_default_matmul_precision", "highest")
jax.monitoring.register_event_listener(lambda event, **_: print(event))
q = np.load("q.npy")
np.save("o.npy", jax.jit(lambda q: sednn.jax.attention(q, q, q))(q))
"""


def test_another_process_runs_from_the_persistent_cache(tmp_path, device, on_device):
    (q,) = normal((2, 16, 2, 8))
    np.save(tmp_path / "q.npy", q)
    want = jax.jit(jax.nn.dot_product_attention)(q, q, q)
    for event in ("cache_misses", "cache_hits"):
        printed = subprocess.check_output(
            [sys.executable, "-c", IN_ANOTHER_PROCESS],
            cwd=tmp_path,
            env=os.environ | {"JAX_PLATFORMS": device},
            text=True,
        )
        assert set(re.findall("cache_misses|cache_hits", printed)) == {event}
        assert_close(np.load(tmp_path / "o.npy"), want)


def export(function, *arguments, platforms=None):
    return jax.export.export(
        jax.jit(function), platforms=platforms, disabled_checks=OUR_CALLS
    )(*arguments)


def test_an_exported_program_needs_no_compilation(monkeypatch, device, on_device):
    (x,) = normal((5, 8))
    exported = export(sednn.jax.layer_norm, x, platforms=[device])
    monkeypatch.delattr(sednn, "compile")
    assert_close(exported.call(x), jax.jit(plain_norm)(x))


def symbolic(shape, *constraints, dtype=jnp.float32):
    dims = jax.export.symbolic_shape(shape, constraints=constraints)
    return jax.ShapeDtypeStruct(dims, dtype)


def test_one_export_trains_at_any_batch_and_length(monkeypatch, device, on_device):
    parameters = list(normal((3, 4, 16), 16, 16, 8))
    with jax.default_matmul_precision("highest"):
        exported = export(
            partial(step, partial(loss, OURS)),
            parameters,
            symbolic("b, n, 4", "b <= 8", "n <= 300"),
            platforms=[device],
        )
        monkeypatch.delattr(sednn, "compile")
        for dims in [(8, 300), (1, 1), (3, 3), (2, 77), (8, 300)]:
            (x,) = normal((*dims, 4))
            want = step(partial(loss, JAXS), parameters, x)
            assert_close(exported.call(parameters, x), want, 1e-4)


def test_an_export_maps_windowed_attention_over_a_symbolic_axis(device, on_device):
    def mapped(attention, q):
        return jax.vmap(partial(attention, local_window_size=(9, 0)))(q, q, q)

    shape = symbolic("m, 2, n, 2, 64", "m <= 4", "n <= 2048", dtype=jnp.bfloat16)
    exported = export(partial(mapped, sednn.jax.attention), shape, platforms=[device])
    for m, n in [(1, 5), (3, 200)]:
        (q,) = normal((m, 2, n, 2, 64), dtype=jnp.bfloat16)
        want = mapped(jax.nn.dot_product_attention, q.astype("f"))
        assert_close(exported.call(q).astype("f"), want, 2e-2)


@pytest.mark.parametrize("limit", [-1, 0, 1 << 50])
def test_a_symbolic_export_runs_under_any_workspace_limit(limit, on_device, device):
    norm = partial(sednn.jax.layer_norm, options={"workspace_limit": limit})
    exported = export(norm, symbolic("rows, 8", "rows <= 64"), platforms=[device])
    (x,) = normal((64, 8))
    assert_close(exported.call(x), plain_norm(x))


def test_a_symbolic_size_needs_a_bound():
    with pytest.raises(sednn.UnsupportedError, match=r"rows needs an upper bound"):
        export(sednn.jax.rms_norm, symbolic("rows, 8"))


def test_a_convolution_may_not_change_a_symbolic_size():
    x, w = symbolic("1, 4, n", "n >= 3", "n <= 64"), jnp.ones((4, 4, 3))
    with pytest.raises(sednn.UnsupportedError, match="must be that of an operand"):
        export(sednn.jax.conv, x, w)


@pytest.mark.parametrize(
    ("executable", "message"),
    [(b"?", "not in base64"), (base64.b64encode(b"SEDNNEXE"), "cannot load")],
)
def test_a_damaged_program_is_refused(executable, message, on_device):
    (x,) = normal(4)
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"sednn: .*{message}"):
        jax.ffi.ffi_call("sednn", x)(x, executable=executable).block_until_ready()


def test_on_a_gpu_attention_is_one_step_each_way(h200):
    q, k = (jax.ShapeDtypeStruct((2, 1024, n, 64), jnp.bfloat16) for n in (8, 2))

    def both(q, k, v):
        attend = partial(sednn.jax.attention, is_causal=True, options={"device": h200})
        return jax.vjp(attend, q, k, v)[1](q)

    text = export(both, q, k, k, platforms=["cuda"]).mlir_module()
    engines = [
        [piece.plan.engine for piece in load(saved, h200).pieces]
        for saved in re.findall('executable = "([^"]*)"', text)
    ]
    # The backward has too few tiles of keys to fill the GPU.
    assert engines == [["hopper"], ["cudnn"]]
    assert "stablehlo.transpose" not in text


@pytest.mark.parametrize(("precision", "tf32"), [(None, True), ("highest", False)])
def test_on_a_gpu_precision_decides_on_tf32(h200, precision, tf32):
    x, w = normal((8, 64, 32, 32), (64, 64, 3, 3))
    conv = partial(sednn.jax.conv, options={"device": h200})
    with jax.default_matmul_precision(precision):
        text = export(conv, x, w, platforms=["cuda"]).mlir_module()
    (saved,) = re.findall('executable = "([^"]*)"', text)
    assert any(piece.plan.tf32 for piece in load(saved, h200).pieces) == tf32


def load(attribute, device):
    return sednn.Executable.deserialize(
        base64.b64decode(attribute), device, strict=True
    )


@pytest.mark.gpu
def test_xla_records_the_calls_into_a_command_buffer(tmp_path):
    def layers(attention, q, k, v):
        for _ in range(5):  # XLA leaves shorter runs of work unrecorded.
            q = attention(q, k, v, is_causal=True)
        return q

    q, k, v = normal(*[(2, 128, 4, 64)] * 3, dtype=jnp.bfloat16)
    lowered = jax.jit(partial(layers, sednn.jax.attention)).lower(q, k, v)
    compiled = lowered.compile({"xla_dump_to": str(tmp_path)})
    (dump,) = tmp_path.glob("*thunk_sequence_after_thunk_passes.txt")
    thunks = re.findall(r"^( *)\d+: (k\w+)", dump.read_text(), re.MULTILINE)
    assert [kind for indent, kind in thunks if not indent] == ["kCommandBuffer"]
    assert [kind for indent, kind in thunks if indent] == ["kCustomCall"] * 5
    for arguments in ((q, k, v), (k, v, q), (k, v, q), (q, k, v)):  # Updates, replays.
        wide = (x.astype(jnp.float32) for x in arguments)
        want = layers(jax.nn.dot_product_attention, *wide)
        assert_close(compiled(*arguments), want, 3e-2)
