import dataclasses
import json
import os
import pathlib
import shutil
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest
import torch

from benchmarks import compare, report
from benchmarks.harness import checks, device, figures, pool, replays, steps, timing
from benchmarks.harness.figures import NOT_RUN, OUT_OF_TIME, Figures, Recorder
from benchmarks.harness.workload import Instance, Model, NewShapes, normal
from benchmarks.workloads import catalog, random_attention, random_ops, random_products

ROOT = pathlib.Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def shrunken(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv(device.SHRUNKEN, "1")
    monkeypatch.setattr(timing, "SECONDS", 0)
    monkeypatch.setattr(timing, "FEWEST_SAMPLES", 2)
    for module in (replays, steps):  # Collecting would take most of the time.
        monkeypatch.setattr(module, "release_memory", lambda: None)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def program(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


# The pool.


def shell(name, script, **fields):
    return pool.Job(name, ["sh", "-c", script], **fields)


def test_the_other_jobs_and_their_children_stand_still_during_a_turn(tmp_path):
    ticks, done = tmp_path / "ticks", tmp_path / "done"
    ticking = f"(while [ ! -e {done} ]; do echo >>{ticks}; sleep 0.01; done) & wait"
    watching = f"""
import pathlib, time
from benchmarks.harness import pool
ticks = pathlib.Path({str(ticks)!r})
while not ticks.exists():
    time.sleep(0.01)
with pool.alone(), pool.alone():
    time.sleep(0.2)
    before = ticks.read_text()
    time.sleep(0.2)
    after = ticks.read_text()
pathlib.Path({str(done)!r}).touch()
assert before == after
"""
    jobs = [
        shell("ticks", ticking),
        pool.Job("times", [sys.executable, "-c", watching]),
    ]
    endings = pool.run(jobs, tmp_path, 2, deadline=time.monotonic() + 60)
    assert {job.name: status for job, status in endings} == {"ticks": 0, "times": 0}


def test_a_job_that_dies_in_its_turn_frees_the_others(tmp_path):
    dying = (
        "import os\nfrom benchmarks.harness import pool\nwith pool.alone(): os._exit(3)"
    )
    jobs = [
        shell("waits", "sleep 0.5"),
        pool.Job("dies", [sys.executable, "-c", dying]),
    ]
    endings = pool.run(jobs, tmp_path, 2, deadline=time.monotonic() + 60)
    assert {job.name: status for job, status in endings} == {"waits": 0, "dies": 3}


def test_a_deadline_ends_running_and_waiting_jobs(tmp_path):
    jobs = [shell("slow", "echo $$; exec sleep 100"), shell("late", "true")]
    endings = pool.run(jobs, tmp_path, 1, deadline=time.monotonic() + 0.5)
    assert list(endings) == [(job, None) for job in jobs]
    assert not (tmp_path / "late.log").exists()
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "slow.log").read_text()), 0)


def test_a_second_sigterm_does_not_stop_the_clean_up():
    script = """
from signal import SIGTERM, raise_signal
from benchmarks.harness import pool
pool.unwind_when_terminated()
try:
    raise_signal(SIGTERM)
finally:
    raise_signal(SIGTERM)
    print("ended")
"""
    ran = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True)
    assert (ran.returncode, ran.stdout) == (143, b"ended\n")


def test_a_small_job_passes_a_large_one_that_has_to_wait(tmp_path):
    small = tmp_path / "small"
    jobs = [
        shell("first", f"until [ -e {small} ]; do sleep 0.01; done", large=1),
        shell("second", f"[ -e {small} ]", large=1),
        shell("small", f"sleep 0.2; touch {small}"),
    ]
    endings = pool.run(jobs, tmp_path, 3, deadline=time.monotonic() + 60)
    assert [status for _, status in endings] == [0, 0, 0]


def test_a_bundle_runs_every_shard_and_names_one_that_fails(tmp_path):
    bundle = tmp_path / "a bundle"
    for folder in ("benchmarks", "tools"):
        shutil.copytree(ROOT / folder, bundle / folder)
    shutil.copy(ROOT / "tools/run_bundle.sh", bundle / "run")
    program(bundle / "bin/sednn", "echo cuda:0")
    program(
        bundle / "bin/gpu_test",
        """echo '<a><testcase/></a>' >"${2#*xml:}"
        [ "$1" = '--gtest_filter=A*:-B' ] && [ $GTEST_SHARD_INDEX != 1 ]""",
    )
    done = subprocess.run(
        ["bash", bundle / "run", "tests", "A*:-B"],
        env={"PATH": f"{pathlib.Path(sys.executable).parent}:{os.defpath}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stderr
    assert done.stdout.splitlines()[1:3] == [
        f"shard_1 failed; see {bundle}/reports/system_logs/shard_1.log",
        f"{3 * pool.cores()} passed, 0 failed, 0 skipped",
    ]


# Checks and timing.


@pytest.fixture
def row():
    # As in a worker. In so small a case, one element at a kink could fail the check.
    torch.manual_seed(0)
    return Recorder(Figures(), "row", "family", "CPU")


def outcome(row):
    """Who has a time, and why the others have none."""
    found = row.figures.rows[row.name]
    return set(found.times()), found.absences()


@pytest.mark.parametrize(
    "name", ["attention_dropout", "int4_weights_one_token", "experts_8", "adamw"]
)
def test_a_shrunken_workload_passes_its_check(name, row):
    replays.measure(catalog.WORKLOADS[name](), row, ["sednn", "eager"])
    timed, absences = outcome(row)
    assert timed == {"sednn", "eager"} and set(absences.values()) <= {NOT_RUN}


@pytest.mark.parametrize("name", ["flex_document", "compiled_flex_document"])
def test_shrunken_masks_pass_their_check(name, row):
    replays.measure(catalog.WORKLOADS[name](), row)
    assert outcome(row) == ({"sednn"}, {})


@pytest.mark.parametrize("extra", ["", "window", "padding", "bias", "soft_cap"])
def test_shrunken_random_attention_passes_its_check(extra, row):
    cases = {n: random_attention.draw(0, n) for n in range(random_attention.COUNT)}
    number = max(cases, key=lambda n: (cases[n].extra == extra, cases[n].dropout))
    assert cases[number].extra == extra
    replays.measure(catalog.WORKLOADS[f"attention_random_{number}"](), row)
    peers = set() if extra == "soft_cap" else {"math"}
    assert outcome(row) == ({"sednn", *peers}, {})


def test_random_attention_follows_its_seed_and_covers_its_ranges():
    first, again, other = (
        [random_attention.draw(seed, n) for n in range(40)] for seed in (0, 0, 1)
    )
    assert first == again and not set(first) & set(other)
    lengths = sorted(case.length for case in first)
    assert 64 <= lengths[0] < 128 and 16384 < lengths[-1] <= 32768
    assert any(length % 2 for length in lengths)


@pytest.mark.parametrize("number", range(len(random_products.KINDS)))
def test_a_shrunken_random_product_passes_its_check(number, row):
    replays.measure(catalog.WORKLOADS[f"product_random_{number}"](), row, ["sednn"])
    assert outcome(row)[0] == {"sednn"}


@pytest.mark.parametrize("number", range(len(random_ops.KINDS)))
def test_a_shrunken_random_op_passes_its_check(number, row):
    replays.measure(random_ops.workload(number), row, ["sednn"])
    assert outcome(row)[0] == {"sednn"}


def test_a_shrunken_model_passes_its_check(row):
    steps.measure(catalog.WORKLOADS["gpt2_training"], row, "sednn")
    assert outcome(row) == ({"sednn"}, {})


def test_a_wrong_result_is_never_timed(row, monkeypatch):
    workload = catalog.WORKLOADS["matmul"]()
    eager = workload.peers["eager"]
    workload.graph = workload.graph.replace("gelu_approx_tanh", "relu")
    workload.peers = {
        "right": eager,
        "too large": lambda: eager() * 1.05,
        "NaN": lambda: eager() * torch.nan,
        "one row": lambda: eager()[0],
        "raises": lambda: 1 / 0,
    }
    workload.frontend = lambda: __import__("a_missing_package")
    timed, time_interleaved = [], timing.time_interleaved
    monkeypatch.setattr(
        timing,
        "time_interleaved",
        lambda runs, *_: timed.extend(runs) or time_interleaved(runs),
    )
    replays.measure(workload, row)
    assert timed == ["right"]
    assert outcome(row)[1] == {
        **dict.fromkeys(["sednn", "too large", "NaN", "one row"], "was wrong"),
        "raises": "failed",
        "cudnn-frontend": figures.NOT_INSTALLED,
    }


def test_an_optimizer_that_skips_its_step_is_wrong(row):
    workload = catalog.WORKLOADS["adamw"]()
    parameters = workload.peers["eager"]()
    workload.peers = {"idle": lambda: parameters}
    replays.measure(workload, row, ["idle"])
    assert outcome(row)[1]["idle"] == "was wrong"


def test_the_quick_peers_keep_their_times_if_a_slow_one_is_cut_off(row):
    workload = catalog.WORKLOADS["matmul"]()
    workload.peers = {"max-autotune": sys.exit, "eager": workload.peers["eager"]}
    with pytest.raises(SystemExit):
        replays.measure(workload, row)
    assert outcome(row) == ({"sednn", "eager"}, {"max-autotune": OUT_OF_TIME})


def perceptron(form):
    layers = torch.nn.Sequential(
        torch.nn.Linear(16, 16), torch.nn.Dropout(0.5 if form == "timed" else 0)
    ).bfloat16()
    layers, x = (y.float() if form == "exact" else y for y in (layers, normal(8, 16)))

    def forward(call, _=None):
        return call(x).square().mean()

    return Instance(layers, forward)


def test_dropout_is_off_in_the_check_and_on_in_the_timing(row, monkeypatch):
    losses = []
    monkeypatch.setattr(
        timing, "time_bursts", lambda step: losses.extend([step(), step()]) or [1.0]
    )
    steps.measure(Model(perceptron, training=True, has_dropout=True), row, "eager")
    assert outcome(row) == ({"eager"}, {}) and losses[0] != losses[1]


def test_a_model_with_a_right_loss_and_a_wrong_gradient_is_never_timed(
    row, monkeypatch
):
    def compile_model(who, module):
        if who == "sednn":
            module[0].weight.register_hook(lambda gradient: gradient * 1.1)
        return module

    monkeypatch.setattr(steps, "compile_model", compile_model)
    monkeypatch.setattr(timing, "time_bursts", lambda _: pytest.fail("it was timed"))
    steps.measure(Model(perceptron, training=True), row, "sednn")
    assert outcome(row) == (set(), {"sednn": "was wrong"})


@pytest.mark.parametrize("scale", [1, 2])
def test_new_shapes_have_a_median_and_a_total_only_if_right(row, monkeypatch, scale):
    monkeypatch.setattr(
        steps, "compile_model", lambda _, module: lambda x: module(x) * scale
    )
    steps.measure_new_shapes(NewShapes(perceptron, lambda: [{}] * 3), row, "sednn")
    total = dataclasses.replace(row, name="row_total")
    want = ({"sednn"}, {}) if scale == 1 else (set(), {"sednn": "was wrong"})
    assert outcome(row) == outcome(total) == want


def test_a_bound_that_zeros_would_pass_is_refused():
    want = [torch.ones(4)]
    assert checks.tolerance_beside([want[0] * 1.5], want) == 0.75
    with pytest.raises(RuntimeError, match="zeros would pass"):
        checks.tolerance_beside([want[0] * 1.7], want)


# The command.


@pytest.fixture
def run_compare(monkeypatch, tmp_path):
    """Gives the status or message that it exits with, and the rows."""

    def run(*arguments):
        path = tmp_path / "run.json"
        monkeypatch.setattr(pool, "unwind_when_terminated", lambda: None)
        monkeypatch.setattr(sys, "argv", ["compare", f"--json={path}", *arguments])
        try:
            compare.main()
            status = 0
        except SystemExit as ending:
            status = ending.code
        saved = Figures()
        if path.exists():
            saved.join(path)
        return status, saved.rows

    return run


def test_a_job_reports_to_the_file_of_its_run(run_compare):
    status, rows = run_compare("--cpu", "matmul:sednn,eager")
    assert status == 0 and rows["matmul"].ratio() > 0
    assert rows["matmul"].absences()["max-autotune"] == NOT_RUN


def test_contenders_that_crash_or_run_out_of_time_are_named(run_compare, monkeypatch):
    status, rows = run_compare("--cpu", "--seconds=0", "t5_training:sednn")
    absences = rows["t5_training"].absences()
    assert (absences["sednn"], absences["eager"]) == (OUT_OF_TIME, NOT_RUN)
    assert status.endswith("t5_training")

    monkeypatch.setattr(sys, "executable", "false")
    status, rows = run_compare("--cpu", "matmul")
    assert rows["matmul"].absences() == {"sednn": "failed"} and "matmul" in status


@pytest.mark.parametrize("fails", [False, True])
def test_a_cost_keeps_its_figures_even_if_its_program_then_fails(
    run_compare, monkeypatch, tmp_path, fails
):
    samples = {"sednn": [1, 2, 4], "slow": [9, 9e3, 9e3], "fast": [3]}
    line = json.dumps({"name": "quick", "device": "H200", "samples": samples})
    program(tmp_path / "launch_cost", f"echo '{line}'; exit {int(fails)}")
    monkeypatch.setenv("SEDNN", str(tmp_path / "sednn"))
    status, rows = run_compare("launch_cost")
    assert bool(status) == fails and rows["quick"].ratio() == 1.5


@pytest.mark.parametrize(
    "arguments",
    [
        ["launch_cost", "lunch_cost"],
        ["--cpu", "attention"],
        ["--cpu", "t5_training:JAX"],
        ["host:eager"],
        ["--jobs=0", "host"],
    ],
)
def test_bad_arguments_run_nothing(run_compare, tmp_path, arguments):
    assert run_compare(*arguments) == (2, {}) and not any(tmp_path.iterdir())


def test_a_first_result_compares_cold_with_cold_and_warm_with_warm(
    monkeypatch, tmp_path
):
    from benchmarks.costs import first_result

    seconds = iter([1, 8, 0.5, 0.25, 0.125, 10, 3, 2, 1])

    def start(who, _):
        script = f"echo {figures.NOT_INSTALLED}"
        if who != "JAX":
            script = f"echo ready; cat; echo '[{next(seconds)}, \"H200\"]'"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(script, shell=True, text=True, **pipes)

    monkeypatch.setattr(first_result, "start", start)
    monkeypatch.setattr(sys, "argv", ["first_result", f"--json={tmp_path}/run.json"])
    first_result.main()
    saved = Figures()
    saved.join(tmp_path / "run.json")
    assert {name: row.ratio() for name, row in saved.rows.items()} == {
        "first_result_untuned": 10,
        "first_result_tuned": 1.25,
        "first_result_warm": 8,
    }
    assert saved.rows["first_result_warm"].absences() == {"JAX": "is not installed"}


def test_a_cost_names_the_peer_that_it_lacks(monkeypatch):
    from benchmarks.costs import python_launch

    monkeypatch.setitem(sys.modules, "cudnn", None)
    monkeypatch.setattr(sys, "argv", ["python_launch"])
    with pytest.raises(SystemExit, match="nvidia-cudnn-frontend, is not installed"):
        python_launch.main()


# The report.

SUMMARY = "<!-- table: Summary -->\n<!-- /table -->\n"


def timed(microseconds, gpu="NVIDIA H200", **facts):
    return {"device": gpu, "microseconds": microseconds, **facts}


@pytest.fixture
def run_report(monkeypatch, tmp_path):
    """Each batch maps a workload to its contenders. Gives the page's rows."""
    page, readme = tmp_path / "page.md", tmp_path / "README.md"
    page.write_text(f"{SUMMARY}<!-- table: Products -->\n<!-- /table -->\n")
    readme.write_text(f"A\n{SUMMARY}Z\n")

    def run(*batches, family="Products"):
        paths = [tmp_path / f"{i}.json" for i in range(len(batches))]
        for path, batch in zip(paths, batches, strict=True):
            rows = {k: {"family": family, "contenders": v} for k, v in batch.items()}
            path.write_text(json.dumps({"rows": rows}))
        flags = [f"--page={page}", f"--readme={readme}", *map(str, paths)]
        monkeypatch.setattr(sys, "argv", ["report", *flags])
        report.main()
        return [x for x in page.read_text().splitlines() if x.startswith("| `")]

    return run


def test_batches_join_and_every_contender_is_shown(run_report):
    facts = {"quartiles": [49, 50, 51], "roof_microseconds": 45, "peak_bytes": 1 << 21}
    first = {
        "sednn": timed(50, **facts),
        "slow": timed(1500, peak_bytes=1 << 23),
        "fast": {"absent": OUT_OF_TIME},
        "broken": timed(1),
    }
    second = {
        "sednn": {"absent": NOT_RUN},
        "fast": timed(100),
        "broken": {"absent": "was wrong"},
        "far": timed(1, "NVIDIA H100"),
    }
    peers = "fast 100.0; slow 1,500.0; broken was wrong; far ran on another device"
    assert run_report({"a": first}, {"a": second}) == [
        f"| `a` | H200 | 50.0 | 4.0% | {peers} | 2.00 | 90% | 0.25 |"
    ]


def test_the_summary_counts_losses_and_rows_of_earlier_reports(run_report, tmp_path):
    def versus(ours):
        return {"sednn": ours, "eager": timed(100)}

    run_report({name: versus(timed(25)) for name in ("win", "broken")})
    rows = run_report(
        {
            "win": versus({"absent": OUT_OF_TIME}),
            "broken": versus({"absent": "failed"}),
            "loss": versus(timed(400)),
            "worst": versus(timed(800)),
        }
    )
    assert rows[1] == "| `broken` |  | failed | eager 100.0 |  |"
    lines = (tmp_path / "README.md").read_text().splitlines()
    assert lines[4] == "| Products | 3 of 4 | 0.49 | 0.12, `worst` |"
    assert (lines[0], lines[-1]) == ("A", "Z")
    bars = ElementTree.parse(tmp_path / "page.svg").findall("{*}rect")
    win, loss, _ = ((int(x.get("x")), int(x.get("width"))) for x in bars)
    assert win[1] == loss[1] > 0 and loss[0] + loss[1] == win[0]


def test_bad_input_leaves_the_pages(run_report, tmp_path, capsys):
    before = {path: path.read_text() for path in tmp_path.iterdir()}
    for contenders, family, message in (
        ({"sednn": timed(1)}, "Sums", "no table of the family 'Sums'"),
        ([], "Products", "JSON of benchmarks.compare"),
    ):
        with pytest.raises(SystemExit):
            run_report({"a": contenders}, family=family)
        assert message in capsys.readouterr().err
        assert all(path.read_text() == text for path, text in before.items())


def test_the_manual_has_a_row_for_every_workload_and_sums_them_all_up():
    page, readme = ROOT / "docs/benchmarks.md", ROOT / "README.md"
    tables = report.tables_of(page.read_text())
    families = catalog.FAMILIES.keys() - {catalog.SWEEP}
    rows = {name: family for family in families for name in tables[family]}
    listed = {name: x for name, x in catalog.FAMILY_OF.items() if x in families}
    assert rows == listed | {"bert_lengths_total": "Changing lengths"}
    for path, text in report.rewrite(page, readme, []).items():
        assert path.read_text() == text, f"run benchmarks.report to update {path}"


@pytest.mark.parametrize(
    ("microseconds", "text"),
    [(0.456, "0.456 µs"), (999.4, "999 µs"), (999.6, "1 ms"), (1.234e9, "1230 s")],
)
def test_a_duration_has_three_digits(microseconds, text):
    assert figures.duration(microseconds) == text
