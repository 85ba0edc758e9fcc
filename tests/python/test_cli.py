"""The command line, as a user meets it."""

import json
import os
import subprocess

import pytest
import torch
from safetensors.torch import load_file

LAYER = """
input x: f32[2,3] strides[1,2]
weight w: f16[3,4]
weight b: f32[4]
output y = add(matmul(x, convert(w, to=f32)), b) strides[9,2]
"""


def weights():
    return {
        "w": torch.arange(12.0).reshape(3, 4),
        "b": torch.ones(4, dtype=torch.bfloat16),
    }


def test_run_lays_out_and_converts_its_inputs(sednn):
    x = torch.tensor([[1.0, 0, 0], [0, 1, 2]], dtype=torch.float64)
    unused = torch.zeros(3, dtype=torch.int16)
    got = sednn.run(
        sednn.graph(LAYER), {"x": x, "unused": unused, **weights()}, "--device=CPU"
    )
    assert got["y"].tolist() == [[1, 2, 3, 4], [21, 24, 27, 30]]


def test_run_reports_in_json(sednn, examples):
    report = sednn.json("run", examples / "attention.graph", "--device=cpu", "--check")
    assert report["device"].startswith("cpu")
    assert report["check"]["passed"]
    assert report["replay_microseconds"] > 0
    assert report["candidates_timed"] == report["cache_hits"] == 0
    assert report["random_inputs"] == ["x", "k", "v", "norm.weight", "q_proj.weight"]
    assert report["pieces"][-1]["ops"] == ["attention"]
    assert {piece["engine"] for piece in report["pieces"]} == {"host"}


def test_outputs_are_those_of_the_first_replay(sednn):
    graph = sednn.graph("input n: i32\noutput m = add(n, 1) aliases n")
    assert sednn.run(graph, {"n": torch.tensor(4)}, "--device=cpu")["m"] == 5


def test_a_failed_check_is_status_1(sednn):
    # In f16 the square overflows; in the f64 reference its root comes back.
    graph = sednn.graph("input x: f16[1]\noutput y = sqrt(mul(x, x))")
    inputs = sednn.tensors({"x": torch.tensor([300.0])})
    result = sednn(
        "run", graph, "--inputs", inputs, "--check", "--device=cpu", status=1
    )
    assert 'output "y" differs from the f64 reference' in result.stderr


def test_a_check_that_would_take_hours_is_refused(sednn, examples):
    result = sednn(
        "run", examples / "llama_block.graph", "--check", "--device=cpu", status=2
    )
    assert "past its limit" in result.stderr


def test_run_takes_what_compile_saves(sednn):
    saved = sednn.folder / "layer.sednn"
    sednn("compile", sednn.graph(LAYER), "--device=cpu", "-o", saved)
    got = sednn.run(saved, {"x": torch.zeros(2, 3), **weights()}, "--device=cpu")
    assert got["y"].tolist() == [[1] * 4] * 2
    assert "compiled already" in sednn("run", saved, "--tune=full", status=2).stderr
    saved.write_bytes(saved.read_bytes()[:-5])
    assert "cut short" in sednn("run", saved, status=2).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y = mamtul(x, x)", 'node "y": unknown op "mamtul"; did you mean "matmul"?'),
        ("y = matmul(x, x)", 'matmul "y": a has 3 columns but b has 2 rows'),
        (
            "y = softmax(x, dim=1)",
            'softmax "y": unknown attribute "dim"; softmax takes axis',
        ),
    ],
)
@pytest.mark.parametrize("command", ["run", "explain"])
def test_a_bad_graph_is_status_2(sednn, command, line, message):
    result = sednn(
        command, sednn.graph(f"input x: f32[2,3]\n{line}\noutput y"), status=2
    )
    assert f"test.graph: line 2: {message}" in result.stderr
    assert not result.stdout


def test_bad_weights_are_status_2_and_name_the_tensor(sednn):
    def refusal(*paths):
        flags = [f"--inputs={path}" for path in paths]
        return sednn("run", sednn.graph(LAYER), *flags, status=2).stderr

    assert 'weight "b" is missing' in refusal(sednn.tensors({"w": weights()["w"]}))
    assert 'tensor "w" is f32[4,3], but the graph declares f16[3,4]' in refusal(
        sednn.tensors({**weights(), "w": torch.zeros(4, 3)})
    )
    assert "none of the graph's inputs" in refusal(
        sednn.tensors({"model.w": torch.zeros(1)})
    )
    path = sednn.tensors(weights())
    assert 'tensor "w" is in both' in refusal(path, path)
    path.write_bytes(path.read_bytes()[:-1])
    assert 'cut short: tensor "b"' in refusal(path)
    assert "cannot read" in refusal(sednn.folder / "absent")


@pytest.mark.parametrize(
    "flags",
    [
        ["--device=tpu"],
        ["--device=cuda:99"],
        ["--device=h200"],
        ["--tune=maybe"],
        ["--tune=full", "--deterministic"],
        ["--outputs=/absent/y.safetensors"],
    ],
)
def test_bad_flags_are_status_2(sednn, flags):
    assert sednn("run", sednn.graph(LAYER), *flags, status=2).stderr


def test_overlapping_strides_take_only_values_that_agree(sednn):
    graph = sednn.graph("input x: f32[2,2] strides[0,1]\noutput y = neg(x)")
    sednn("run", graph, "--check")
    rows = torch.tensor([[1.0, 2], [1, 2]])
    assert sednn.run(graph, {"x": rows})["y"].equal(-rows)
    unequal = sednn.tensors({"x": rows.T})
    assert (
        "share an address" in sednn("run", graph, "--inputs", unequal, status=2).stderr
    )


@pytest.mark.parametrize(
    "dtype", [torch.int16, torch.uint16, torch.uint32, torch.uint64]
)
def test_every_integer_type_of_safetensors_converts(sednn, dtype):
    graph = sednn.graph("input x: i8[2]\noutput y = neg(x)")
    assert sednn.run(graph, {"x": torch.tensor([1, 100]).to(dtype)})["y"].tolist() == [
        -1,
        -100,
    ]
    large = sednn.tensors({"x": torch.tensor([1, 300]).to(dtype)})
    assert "does not fit" in sednn("run", graph, "--inputs", large, status=2).stderr


def test_no_output_is_lost_or_destroys_the_graph(sednn):
    graph = sednn.graph("input x: f32[2]\noutput y = neg(x)")
    target, link = sednn.folder / "target", sednn.folder / "link"
    target.write_text("old")
    link.symlink_to(target)
    sednn("run", graph, "--outputs", link)
    assert link.is_symlink() and "y" in load_file(target)
    sednn("run", graph, "--outputs", "", status=2)
    assert (
        "overwrite the graph" in sednn("compile", graph, "-o", graph, status=2).stderr
    )
    both = ("--outputs", sednn.folder / "t", "--trace", f"{sednn.folder}/./t")
    assert "overwrite the other" in sednn("run", graph, *both, status=2).stderr
    with open("/dev/full", "w") as full:
        assert subprocess.run([os.environ["SEDNN"], "ops"], stdout=full).returncode == 1
    reserved = sednn.graph("input x: f32\noutput __metadata__ = neg(x)")
    sednn("run", reserved, "--outputs", target, status=2)


@pytest.mark.parametrize("flag", ["--outputs", "--trace"])
def test_no_output_destroys_an_input_by_any_name(sednn, flag):
    graph, model = sednn.graph(LAYER), sednn.tensors(weights())
    before = model.read_bytes()
    soft, hard, folder = (sednn.folder / name for name in ("soft", "hard", "folder"))
    soft.symlink_to(model.name)
    hard.hardlink_to(model)
    folder.symlink_to(".")
    for read, written in (
        (model, model),
        (model, soft),
        (soft, model),
        (model, hard),
        (model, folder / model.name),
    ):
        result = sednn("run", graph, "--inputs", read, flag, written, status=2)
        assert f"{written} would overwrite the input {read}" in result.stderr
    assert model.read_bytes() == before


def test_a_dump_overwrites_neither_an_input_nor_another_output(sednn):
    graph = sednn.graph("input input0: f32[2]\noutput y = exp(neg(input0))")
    dump = sednn.folder / "dump"
    run = ("run", graph, "--device=cpu", "--dump", dump)
    sednn(*run)
    before = {path: path.read_bytes() for path in dump.iterdir()}
    last = max(before)
    for flag in ("--inputs", "--outputs"):
        assert "would overwrite" in sednn(*run, flag, last, status=2).stderr
    assert {path: path.read_bytes() for path in dump.iterdir()} == before


def test_no_output_destroys_a_device_file_or_a_cache_entry(sednn, h200):
    graph = sednn.graph("input x: f32[8,64]\noutput y = exp(x)")
    gpu = sednn.folder / "gpu.json"
    sednn("devices", "--device=h200", "-o", gpu)
    for command in (["devices"], ["compile", graph]):
        result = sednn(*command, "--device", gpu, "-o", gpu, status=2)
        assert "would overwrite the device" in result.stderr
    sednn("explain", graph, "--device", gpu)
    (entry,) = (sednn.folder / "cache").glob("*.tuning")
    assert "the cache entry" in sednn("cache", "export", entry, status=2).stderr


def test_strict_numerics_is_the_default(sednn):
    graph, saved = sednn.graph(LAYER), sednn.folder / "saved"

    def compiled(*flags):
        sednn("compile", graph, "--device=cpu", "--cache", "", "-o", saved, *flags)
        return saved.read_bytes()

    assert compiled("--strict-numerics") == compiled()
    assert compiled("--no-strict-numerics") != compiled()
    refused = sednn("run", saved, "--no-strict-numerics", status=2)
    assert "compiled already" in refused.stderr


def test_an_output_keeps_its_link_and_its_permissions(sednn):
    graph = sednn.graph("input x: f32[2]\noutput y = neg(x)")
    target, link = sednn.folder / "target", sednn.folder / "link"
    link.symlink_to("target")
    sednn("run", graph, "--outputs", link)
    assert link.is_symlink() and "y" in load_file(target)
    target.chmod(0o600)
    sednn("run", graph, "--outputs", link)
    assert target.stat().st_mode & 0o777 == 0o600


def test_steps_are_decimal_and_commands_are_spelled_out(sednn):
    graph = sednn.graph(
        "input x: i32[1]\noutput y = add(x, 1) aliases x\noutput z = neg(y)"
    )
    assert sednn.run(graph, {"x": torch.tensor([0])}, "--steps", "010")["z"] == -10
    assert '"run"' in sednn("rn", graph, status=2).stderr


def test_names_stay_text_in_dot_and_json(sednn):
    graph = sednn.graph(r"""input x: f32[2]
        "a\"]; b\\" = neg(x)
        output y = matmul(reshape("a\"]; b\\", dims=[1,2]), reshape(x, dims=[2,1]))""")
    dot = sednn("explain", graph, "--device=cpu", "--dot").stdout
    assert r'p0 [label="a\"]; b\\\nneg\nhost"];' in dot
    assert "p0 -> p1;" in dot
    assert (
        sednn.json("explain", graph, "--device=cpu")["pieces"][0]["name"] == 'a"]; b\\'
    )


def test_explain_plans_for_a_gpu_that_is_not_there(sednn, examples, h200):
    graph = examples / "attention.graph"
    described = sednn.folder / "gpu.json"
    sednn("devices", "--device=h200", "-o", described)
    assert json.loads(described.read_text())["core_count"] == 132
    report = sednn.json("explain", graph, "--device", described)
    assert [piece["engine"] for piece in report["pieces"]] == [
        "kernel_row_norm",
        "cudnn",
        "hopper",
    ]
    assert {"engine": "cublas", "reason": "can be asked only on a real GPU"} in report[
        "pieces"
    ][1]["declined"]
    assert "data sheet" in sednn("explain", graph, "--device=a100").stdout
    # The compiled kernel is cached, unless the cache is turned off.
    graph = sednn.graph("input x: f32[8,64]\noutput y = exp(x)")
    for hits in (0, 1):
        assert sednn.json("explain", graph, "--device=h200")["cache_hits"] == hits
    assert (
        sednn.json("explain", graph, "--device=h200", "--cache", "")["cache_hits"] == 0
    )
