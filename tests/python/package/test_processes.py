"""Forked children, and Ctrl-C during a call. Each script has a process of its own."""

import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import os, signal, sys, threading, time, warnings
import numpy as np
import sednn

warnings.simplefilter("ignore", DeprecationWarning)  # Of forks beside threads.
SQUARE = "input x: f32[300,300]\\noutput y = matmul(x, neg(x))"
X = np.ones((300, 300), np.float32)

def is_right(y):
    return bool((y == -300).all())

def in_child(work):
    if not (pid := os.fork()):
        signal.alarm(20)  # It ends a child that hangs.
        sys.exit(0 if work() else 1)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status == 0, f"the child ended with {status}"
"""


def run(script):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_child_uses_what_its_parent_made_or_only_exits():
    run("""
        import multiprocessing
        square = sednn.compile(SQUARE, "cpu")
        replay, plans = square.record(X), sednn.Plans(SQUARE, "cpu")
        assert is_right(square(X)) and is_right(replay())
        replay().fill(0)
        in_child(lambda: True)
        in_child(lambda: is_right(square(X)))
        in_child(lambda: is_right(replay()))
        in_child(lambda: is_right(plans.build()(X)))
        in_child(lambda: is_right(sednn.compile(SQUARE, "cpu")(X)))
        in_child(lambda: square.device.synchronize() is None)
        in_child(lambda: is_right(square(X)) and not in_child(lambda: is_right(replay())))

        def scaled(n):
            return square(n * X)[0, 0]

        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(scaled, [1, 2, 3]) == [-300, -1200, -2700]
        assert is_right(square(X))
    """)


def test_a_child_works_though_other_threads_were_compiling_and_calling():
    run("""
        done, wrong = threading.Event(), []

        def work():
            saved = sednn.compile(SQUARE, "cpu").serialize()
            square = sednn.Executable.deserialize(saved, "cpu")
            square.device.synchronize()
            return all(is_right(square(X)) for _ in range(3))

        def repeat():
            while not done.is_set():
                wrong.extend([] if work() else [1])

        threads = [threading.Thread(target=repeat) for _ in range(2)]
        for thread in threads:
            thread.start()
        try:
            for _ in range(15):
                in_child(work)
        finally:
            done.set()
        assert not wrong
    """)


def test_a_child_works_though_another_thread_was_the_first_to_use_sednn():
    """A static variable is locked while its first user makes it."""
    run("""
        def work():
            return is_right(sednn.compile(SQUARE, "cpu")(X))

        def fork_after(seconds):
            thread = threading.Thread(target=work)
            thread.start()
            time.sleep(seconds)
            in_child(work)
            thread.join()
            return True

        for step in range(40):
            in_child(lambda: fork_after(2e-5 * 1.17**step))
    """)


@pytest.mark.usefixtures("h200")
def test_a_child_compiles_kernels_though_another_thread_was_doing_so():
    run("""
        def compile_for_a_gpu():
            text = "input x: f32[9,5]\\noutput y = exp(x)"
            return sednn.compile(text, "h200", cache_directory="").pieces

        thread = threading.Thread(target=lambda: [compile_for_a_gpu() for _ in "abc"])
        thread.start()
        for _ in range(3):
            time.sleep(0.1)
            in_child(compile_for_a_gpu)
        thread.join()
    """)


def test_plans_that_another_thread_was_using_at_the_fork_are_refused():
    run("""
        first = "input x: f32[1,1,100000,32]\\noutput q = neg(x)\\n"
        plans = sednn.Plans(first + "output y = attention(q, q, q)", "cpu")
        plans.build()
        x, q, y = np.ones((3, 1, 1, 100000, 32), np.float32)
        threading.Thread(target=plans.autotune, args=[[x, q, y]], daemon=True).start()
        while q[0, 0, 0, 0] == 1:
            time.sleep(0.01)

        def is_refused():
            try:
                plans.build()
            except sednn.Error as error:
                return "when the process forked" in str(error)

        in_child(is_refused)
        os._exit(0)  # The timing would take minutes.
    """)


@pytest.mark.gpu
def test_a_child_is_told_that_it_has_no_gpu_and_exits():
    run("""
        import cupy
        square = sednn.compile(SQUARE, "cuda", tuning="off")
        x = cupy.asarray(X)
        y, workspace = square(x), cupy.empty(square.workspace_size, "uint8")
        replay = square.record(x)
        assert is_right(y) and is_right(replay())

        def is_refused(work):
            try:
                work()
            except sednn.Error as error:
                return "forked child" in str(error)

        in_child(lambda: True)
        in_child(lambda: is_refused(lambda: square.run([x, y], workspace)))
        in_child(lambda: is_refused(replay))
        in_child(lambda: is_refused(lambda: sednn.compile(SQUARE, square.device)))
        in_child(lambda: is_right(sednn.compile(SQUARE, "cpu")(X)))
        assert is_right(square(x))
    """)


CTRL_C = """
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def seconds_to_stop(call, delay):
        threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT]).start()
        start = time.monotonic()
        try:
            call()
            time.sleep(5)
        except KeyboardInterrupt:
            return time.monotonic() - start - delay
"""


@pytest.mark.parametrize("call", ["lambda: long(row)", "long.record(row)"])
def test_ctrl_c_stops_a_long_call_on_the_host(call):
    """One op of 10^14 operations, and more behind it."""
    run(f"""{CTRL_C}
    q = "input q: f32[1,1,1000000,32] strides[0,0,0,1]"
    long = sednn.compile(q + "\\noutput y = exp(attention(q, q, q))", "cpu")
    row = np.broadcast_to(np.ones(32, np.float32), (1, 1, 1000000, 32))
    assert seconds_to_stop({call}, 1) < 2
    assert is_right(sednn.compile(SQUARE, "cpu")(X))
    """)


def test_ctrl_c_leaves_no_update_half_done():
    run(f"""{CTRL_C}
    inputs = "input total: f64[1500,1500]\\ninput x: f64[1500,1500]\\n"
    update = "output next = add(total, matmul(x, matmul(x, x))) aliases total"
    step = sednn.compile(inputs + update, "cpu")
    total, x = np.zeros((1500, 1500)), np.ones((1500, 1500))
    assert seconds_to_stop(lambda: step(total, x), 0.05)
    assert (total == 1500**2).all()
    """)
