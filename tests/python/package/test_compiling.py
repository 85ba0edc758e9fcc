import os
import signal
import threading
import time

import numpy as np
import pytest
import torch

import sednn

PRODUCT = "input a: f32[64,32]\ninput b: f32[32,16]\noutput y = relu(matmul(a, b))"


def test_the_progress_line_speaks_after_a_second_and_clears_itself(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    line = sednn.options._ProgressLine()
    for now[0], done in ((0.5, 0), (2, 16), (3, 20)):
        line(done, 20)
    text = "sednn: tuned 16 of 20 pieces"
    assert capsys.readouterr().err == f"\r{text}\r\r{' ' * len(text)}\r"


def test_files_are_loaded_as_what_they_hold(tmp_path):
    (tmp_path / "a.graph").write_text("\ufeff" + PRODUCT, newline="\r\n")
    sednn.compile(sednn.load(tmp_path / "a.graph"), "cpu").save(tmp_path / "a.sednn")
    a, b = np.ones((64, 32), np.float32), np.ones((32, 16), np.float32)
    assert (sednn.load(tmp_path / "a.sednn", "cpu")(a, b) == 32).all()

    (tmp_path / "cut.sednn").write_bytes((tmp_path / "a.sednn").read_bytes()[:-9])
    (tmp_path / "noise").write_bytes(b"\xff\xfe\x80 = 1")
    for name in ("cut.sednn", "noise", "absent"):
        with pytest.raises(sednn.Error, match=name):
            sednn.load(tmp_path / name, "cpu")
    with pytest.raises(ValueError, match=r"line 2.*rleu"):
        sednn.parse("input x: f32\noutput y = rleu(x)")


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (TypeError, "unknown option tune", {"tune": "off"}),
        (TypeError, "strict cannot be 'yes'", {"strict": "yes"}),
        (TypeError, "progress cannot be 3", {"progress": 3}),
        (ValueError, "off, default, full", {"tuning": "fast"}),
        (ValueError, "tuning_budget", {"tuning_budget": -1}),
        (ValueError, "alignment", {"alignment": 3}),
        (ValueError, "cudnnn", {"engines": ["cudnnn"]}),
    ],
)
def test_a_wrong_option_is_named(error, message, options):
    with pytest.raises(error, match=message):
        sednn.compile(PRODUCT, "cpu", **options)


def test_an_absent_device_is_named():
    for name in ("tpu", "cuda:99"):
        with pytest.raises(sednn.InvalidArgumentError, match=name):
            sednn.compile(PRODUCT, name)


def test_plans_are_listed_filtered_built_and_timed(device):
    plans = sednn.Plans(PRODUCT, device, allow_tf32=False)
    assert plans.current is None
    assert plans.tag(0).startswith("matmul")
    assert sednn.Plan.from_json(plans[0].to_json()) == plans[0]
    assert plans[0].engine in {family.plan.engine for family in plans.families()}
    again = plans.add(sednn.Plan(plans[0].engine, plans[0].id, plans[0].knobs))
    assert again == len(plans) - 1

    a, b = torch.randn(64, 32, device=device), torch.randn(32, 16, device=device)
    expected = (a.double() @ b.double()).relu().float()
    torch.testing.assert_close(plans.build(again)(a, b), expected)
    plans.build_all()
    workspace = torch.empty(plans.workspace_size, dtype=torch.uint8, device=device)
    times = plans.autotune([a, b, torch.empty_like(expected)], workspace)
    assert len(times) >= 2 and times == sorted(times)
    saved = sednn.Plans.deserialize(plans.executable().serialize(), device)
    torch.testing.assert_close(saved.executable()(a, b), expected)

    assert plans.why_barred(0) is None
    plans.filter(deselect_names=plans[0].engine)
    assert plans[0].engine in plans.why_barred(0)
    with pytest.raises(sednn.UnsupportedError):
        plans.build(0)


def test_a_described_gpu_explains_and_saves_but_does_not_run(h200, examples):
    graph = sednn.load(examples / "attention.graph")
    assert "hopper" in sednn.explain(graph, h200)
    executable = sednn.compile(PRODUCT, h200)
    a, b = np.ones((64, 32), np.float32), np.ones((32, 16), np.float32)
    with pytest.raises(sednn.Error, match="nothing runs on NVIDIA H200"):
        executable(a, b)
    moved = sednn.Executable.deserialize(executable.serialize(), "cpu")
    assert "H200" in moved.why_recompiled
    assert (moved(a, b) == 32).all()
    with pytest.raises(sednn.Error, match="H200"):
        sednn.Executable.deserialize(executable.serialize(), "cpu", strict=True)


@pytest.fixture
def ctrl_c_raises():
    # A background job inherits SIGINT as ignored, and Python leaves it so.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("ctrl_c_raises")
def test_other_threads_run_during_a_compilation_and_ctrl_c_stops_it(h200):
    lines = (
        f"input x{n}: f32[9,{n}]\noutput y{n} = softmax(x{n})" for n in range(2, 2000)
    )
    graph = sednn.parse("\n".join(lines))  # Minutes of work for NVRTC.
    threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        sednn.compile(graph, h200, cache_directory="")
    assert time.monotonic() - began < 30
    assert sednn.compile(PRODUCT, h200).pieces


def test_other_threads_run_during_a_call():
    executable = sednn.compile(
        "input x: f64[1024,1024]\noutput y = matmul(x, matmul(x, x))", "cpu"
    )
    x, y = np.ones((1024, 1024)), np.zeros((1024, 1024))
    y[0, 0] = y[-1, -1] = -1
    worker = threading.Thread(target=executable.run, args=([x, y],))
    worker.start()
    ticks = 0
    while y[0, 0] < 0 and worker.is_alive():
        ticks += 1
        time.sleep(1e-4)
    worker.join()
    assert ticks > 3 and (y == 1024**2).all()


@pytest.mark.gpu
def test_tuning_reports_progress_and_stops_at_a_callbacks_exception():
    calls = []
    sednn.compile(
        PRODUCT, "cuda", cache_directory="", progress=lambda *a: calls.append(a)
    )
    assert calls[0][0] == 0 and calls[-1][0] == calls[-1][1] > 0
    with pytest.raises(ZeroDivisionError):
        sednn.compile(PRODUCT, "cuda", cache_directory="", progress=lambda *a: 1 / 0)
