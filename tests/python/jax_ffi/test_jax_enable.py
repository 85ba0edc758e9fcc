"""`sednn.jax.enable`: whole compilations for CUDA, and runs where there is a GPU."""

import os
import re
import subprocess
import sys
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import plain_models as models
import pytest
from cuda_stage import gpus, on_gpu, opcodes, run_on_cpu, run_pass, text_of, xla_on_cpu
from jax.experimental.layout import Format, Layout
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax_checks import assert_close, normal
from random_jax_programs import random_program

import sednn
import sednn.jax
from sednn.jax import xla_pass

X = jax.ShapeDtypeStruct((1024, 1024), jnp.bfloat16)
CALL = 'custom_call_target="sednn"'


@pytest.fixture(autouse=True)
def disabled_afterwards():
    yield
    sednn.jax.disable()


def layer(x, w):
    return jax.nn.relu(x @ w)


def compiled_text(jitted, *arguments):
    return jitted.lower(*on_gpu(arguments)).compile().as_text()


def test_enable_and_disable_reach_a_function_that_was_compiled(h200):
    jitted = jax.jit(layer)
    assert CALL not in compiled_text(jitted, X, X)
    sednn.jax.enable({"device": h200})
    assert compiled_text(jitted, X, X).count(CALL) == 1
    assert sednn.jax.explain(jitted, *on_gpu((X, X))).startswith("Took 2 instructions")
    assert "matmul+relu" in sednn.jax.explain(layer, *on_gpu((X, X)), plans=True)
    sednn.jax.disable()
    assert CALL not in compiled_text(jitted, X, X)


def scanned(x, w):
    return jax.lax.scan(lambda x, _: (layer(x, w), None), x, length=2)[0].T


@pytest.mark.parametrize("order", [None, (1, 0)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: models.gradient(lambda w, x: layer(x, w))(w, x),
        lambda x, w: models.gradient(lambda w, x: layer(x, w))(w, x)[0],
        lambda x, w: jnp.sort(layer(x, w)).T,
        scanned,
    ],
)
def test_a_program_keeps_the_layouts_of_its_arrays(h200, function, order):
    """Before XLA assigns layouts, a transposition's result is column-major."""
    (x,) = on_gpu((X,))
    laid_out = order and Format(Layout(order), x.sharding)

    def compile_it():
        jitted = jax.jit(function, in_shardings=laid_out, out_shardings=laid_out)
        text = jitted.lower(x, x).compile().as_text()
        return re.search(r"entry_computation_layout=.*?[})]}", text)[0], text

    want, _ = compile_it()
    sednn.jax.enable({"device": h200}, take_all=True)
    got, text = compile_it()
    assert CALL in text and got == want


def test_a_donated_parameter_is_updated_in_place(h200):
    def step(w, x):
        return w - 0.1 * jax.grad(lambda w: jnp.sin(layer(x, w)).sum())(w)

    sednn.jax.enable({"device": h200})
    text = compiled_text(jax.jit(step, donate_argnums=0), X, X)
    assert CALL in text
    assert "input_output_alias={ {}: (0, {}, may-alias) }" in text
    assert not opcodes(text)["copy"]


def test_a_fault_in_the_pass_leaves_the_program_to_xla():
    sednn.jax.enable({"device": "no such GPU"})
    with pytest.warns(UserWarning, match="left a program to XLA: the device"):
        assert CALL not in compiled_text(jax.jit(layer), X, X)
    with warnings.catch_warnings(action="error"):
        assert CALL not in compiled_text(jax.jit(lambda x: layer(x, x)), X)


def test_a_region_that_does_not_compile_stays_with_xla(h200):
    sednn.jax.enable({"device": h200, "engines": ["fusion"]})
    assert CALL not in compiled_text(jax.jit(layer), X, X)
    assert "did not compile" in sednn.jax.explain(layer, *on_gpu((X, X)))


def test_a_misspelt_option_fails_at_once():
    with pytest.raises(TypeError, match="unknown option tunning"):
        sednn.jax.enable({"tunning": "off"})


def test_several_processes_choose_their_plans_by_rule(monkeypatch):
    assert xla_pass.Settings.of(None, False).keywords() == {}
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    assert xla_pass.Settings.of(None, False).keywords() == {"deterministic": True}
    chosen = {"deterministic": False}
    assert xla_pass.Settings.of(chosen, False).keywords() == chosen


def test_explain_refuses_a_program_for_the_cpu():
    x = jax.device_put(np.ones((2, 2), np.float32), jax.devices("cpu")[0])
    with pytest.raises(sednn.UnsupportedError, match="only programs for CUDA"):
        sednn.jax.explain(layer, x, x)


def test_without_the_hook_enable_names_the_version(monkeypatch):
    monkeypatch.setattr(xla_pass, "_registered", False)
    monkeypatch.setitem(sys.modules, "jax.extend.xla", None)
    with pytest.raises(sednn.UnsupportedError, match=r"JAX 0\.11\.1 or later"):
        sednn.jax.enable()


WITH_A_CACHE = """
import glob
import jax, jax.numpy as jnp, sednn.jax
from cuda_stage import on_gpu

jax.config.update("jax_compilation_cache_dir", "xla")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
x = on_gpu(jax.ShapeDtypeStruct((1024, 1024), jnp.bfloat16))
enable = lambda **options: sednn.jax.enable({"device": "h200", **options})
other = lambda: enable(deterministic=True)
for change in (jax.clear_caches, enable, sednn.jax.disable, enable, other):
    change()
    text = jax.jit(lambda x: jax.nn.relu(x @ x)).lower(x).compile().as_text()
    print('target="sednn"' in text, len(glob.glob("xla/jit__lambda*-cache")))
"""


@pytest.mark.usefixtures("h200")
def test_the_persistent_cache_keeps_the_two_kinds_of_program_apart(tmp_path):
    path = [os.path.dirname(__file__), *filter(None, [os.environ.get("PYTHONPATH")])]
    printed = subprocess.check_output(
        [sys.executable, "-c", WITH_A_CACHE],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
        text=True,
    )
    # Without a GPU, JAX can write entries and not load them, so this counts the keys.
    assert printed.splitlines() == ["False 1", "True 2", "False 2", "True 2", "True 3"]


def shardings(devices, shapes, spec):
    """Four devices split the batch and, by `spec`, the matrices."""
    placed = partial(NamedSharding, Mesh(np.array(devices), ("devices",)))
    p = {n: placed(spec if len(s) == 2 else PartitionSpec()) for n, s in shapes.items()}
    return p, placed(PartitionSpec("devices"))


def sharded_module(function, shapes, x, spec, **options):
    p = {name: jax.ShapeDtypeStruct(s, jnp.float32) for name, s in shapes.items()}
    jitted = jax.jit(function, in_shardings=shardings(gpus(4), shapes, spec), **options)
    return xla_pass.module_of(jitted.lower(p, jax.ShapeDtypeStruct(x.shape, x.dtype)))


def collectives(module):
    pattern = r"%(\S+) = (\S+) (all-[a-z-]+|reduce-scatter|collective-permute)\("
    return sorted(re.findall(pattern, text_of(module)))


@pytest.mark.parametrize("spec", [PartitionSpec(), PartitionSpec("devices")])
def test_a_sharded_step_gains_no_collective_and_holds_none_back(spec):
    step = models.gradient(partial(models.transformer, head_size=64))
    x = jax.ShapeDtypeStruct((32, 256, 1024), jnp.bfloat16)
    module = sharded_module(step, models.transformer_shapes(1024), x, spec)
    result = run_pass(module, take_all=False)
    assert collectives(module) and collectives(result.module) == collectives(module)

    graphs = result.graphs
    assert sum("bf16[8,256,1024]" in str(graph) for graph in graphs) > 1
    assert not [graph for graph in graphs if re.search(r"\[(32,256|8192),", str(graph))]
    # No call gives the gradients of both of the MLP's matrices, which come one after
    # the other. So the first can travel while the second is computed.
    matrices = [
        sum(p.name.startswith("dot") and sorted(p.dims) == [1024, 4096] for p in ports)
        for ports in (graph.outputs for graph in graphs)
    ]
    assert [count for count in matrices if count] == [1, 1]


@pytest.mark.parametrize("spec", [PartitionSpec(), PartitionSpec("devices")])
def test_a_sharded_step_has_the_gradients_of_one_device(spec):
    step, shapes = models.gradient(models.transformer), models.transformer_shapes(16)
    arguments = models.parameters(shapes), *normal((8, 12, 16))
    whole = NamedSharding(Mesh(np.array(gpus(4)), ("devices",)), PartitionSpec())
    module = sharded_module(step, shapes, arguments[1], spec, out_shardings=whole)
    result = run_pass(module)
    assert not opcodes(result.module)["dot"]
    placed = jax.device_put(arguments, shardings(jax.devices("cpu"), shapes, spec))
    got = run_on_cpu(result.module, *placed, devices=4)
    assert_close(got, xla_on_cpu(step, *arguments), 2e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(40))
def test_on_a_gpu_a_random_program_matches_xla(seed):
    function, arguments = random_program(seed)
    want = xla_on_cpu(function, *arguments)
    sednn.jax.enable({"tuning": "off"}, take_all=True)
    with jax.default_matmul_precision("highest"):
        compiled = jax.jit(function).lower(*arguments).compile()
    assert CALL in compiled.as_text()
    assert_close(jax.tree.leaves(compiled(*arguments)), want, 1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("model", "shapes", "x"),
    [
        (
            partial(models.transformer, head_size=64),
            models.transformer_shapes(256),
            (8, 512, 256),
        ),
        (models.resnet, models.resnet_shapes(64), (32, 64, 64, 8)),
    ],
)
def test_on_a_gpu_a_models_gradient_is_as_close_to_f32_as_xlas(model, shapes, x):
    p = models.parameters(shapes, 1 / 16)
    (x,) = normal(x, dtype=jnp.bfloat16)
    step = jax.jit(models.gradient(model))
    with jax.default_matmul_precision("highest"):
        exact = step(p, x.astype("f"))[0]

    def error(gradients):
        norm = jnp.linalg.vector_norm
        return max(norm(gradients[n] - exact[n]) / norm(exact[n]) for n in shapes)

    xlas = error(step(p, x)[0])
    sednn.jax.enable()
    assert CALL in step.lower(p, x).compile().as_text()
    assert error(step(p, x)[0]) < 2 * xlas
