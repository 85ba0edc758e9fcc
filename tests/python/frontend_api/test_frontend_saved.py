"""Keys, saved graphs and the kernel cache."""

import json
import pathlib

import pytest
import torch
from frontend_script import (
    MODES,
    A,
    B,
    Script,
    check_product,
    close,
    convolution_for,
    product,
    randn,
)

import sednn.frontend as cudnn


def test_the_key_ignores_names_and_dynamic_shapes():
    def key(name="", rows=8, slope=0.1, **options):
        g = Script("cpu", **options).g
        g.leaky_relu(g.tensor([rows], [1], name=name), slope, name=name).set_output(
            True
        )
        return g.key()

    assert key() == key(name="other")
    assert len({key(), key(rows=9), key(slope=0.2)}) == 3
    assert key(is_dynamic_shape_enabled=True) == key(
        rows=9, is_dynamic_shape_enabled=True
    )


@pytest.mark.parametrize("form", ["list", "bytes", "json"])
def test_a_saved_graph_runs(device, form):
    s, y = product(device)
    s.g.build(MODES)
    data = {
        "list": s.g.serialize(),
        "bytes": bytes(s.g.serialize()),
        "json": repr(s.g),
    }[form]
    loaded = cudnn.pygraph()
    loaded.deserialize(s.handle, data)
    if form == "json":
        loaded.build(MODES)
    assert loaded.get_plan_name_at_index(0) == s.g.get_plan_name_at_index(0)
    assert loaded.query_tensor_attributes_of_uid(y.get_uid()).get_dim() == [1, 8, 24]
    loaded.execute(s.pack, s.workspace())
    check_product(s.pack[y])


def test_json_keeps_unnamed_tensors_and_score_mods_and_refuses_unknown_nodes():
    s, x = Script("cpu"), randn(1, 2, 4, 8)
    tensors = [s.input(x * n) for n in (1, 2, 3)]
    o, _ = s.g.sdpa(
        *tensors, generate_stats=False, score_mod=lambda g, score: g.sin(score)
    )
    text = repr(o.set_output(True) and s.g)
    s.run(o).zero_()
    s.g.deserialize(text)
    s.g.build(MODES)
    s.execute()
    close(s.pack[o], (2 * x @ x.mT).sin().softmax(-1) @ (3 * x), rtol=1e-4, atol=1e-4)
    s.g.deserialize(text.replace('"kind": "sdpa"', '"kind": "teleport"'))
    with pytest.raises(ValueError, match="teleport"):
        s.g.validate()


@pytest.mark.parametrize(
    "data", ["{", "{}", '{"version": 7}', b"", b"sednn.frontend\n{}\n"]
)
def test_other_data_is_refused(data):
    with pytest.raises(ValueError, match=r"sednn\.frontend"):
        Script("cpu").g.deserialize(data)


def test_serialize_needs_a_plan():
    with pytest.raises(RuntimeError, match="no plan is current"):
        product("cpu")[0].g.serialize()


def test_the_kernel_cache_travels(device):
    cache = cudnn.create_kernel_cache()
    product(device, kernel_cache=cache)[0].g.build(MODES)
    text = cache.serialize()
    assert len(json.loads(text)["executables"]) == 1
    with pytest.raises(RuntimeError, match="only an empty"):
        cache.deserialize(text)
    cache = cudnn.create_kernel_cache()
    cache.deserialize(text)
    s, y = product(device, kernel_cache=cache)
    check_product(s.run(y))
    assert (
        json.loads(cache.serialize())["executables"].keys()
        == json.loads(text)["executables"].keys()
    )


@pytest.mark.parametrize("name", ["frontend.bin", "frontend.json"])
def test_the_files_of_version_1_load(device, name):
    folder = pathlib.Path(__file__).parents[2] / "saved/1"
    cache = cudnn.create_kernel_cache()
    cache.deserialize((folder / "frontend_kernels.json").read_text())
    s, data = Script(device, kernel_cache=cache), (folder / name).read_bytes()
    s.g.deserialize(data.decode() if name.endswith("json") else data)
    if name.endswith("json"):
        s.g.build(MODES)
    s.pack = {1: s.buffer(A), 2: s.buffer(B), 4: s.buffer(torch.zeros(1, 8, 24))}
    s.execute()
    check_product(s.pack[4])


def test_a_later_kernel_cache_is_refused():
    with pytest.raises(cudnn.UsageError, match="version is 2"):
        cudnn.create_kernel_cache().deserialize('{"version": 2, "executables": {}}')


@pytest.mark.gpu
def test_a_graph_built_ahead_of_time_runs():
    g, pack, y = convolution_for(0)
    g.build(MODES)
    s = Script("cuda")
    s.g.deserialize(g.serialize())
    s.pack = {tensor: s.buffer(array) for tensor, array in pack.items()}
    s.pack[y] = torch.empty_like(next(iter(s.pack.values())))
    s.execute()
    x, w, bias = (array.float() for array in pack.values())
    close(s.pack[y], (torch.conv2d(x, w) + bias).relu(), rtol=1e-3, atol=1e-3)
