"""AOTAutograd's cache and `aot_compile`: what a later start skips, and that it is right."""

import contextlib
import copy
import os
import subprocess
import sys
from unittest import mock

import pytest
import torch
from eager_comparison import Function, assert_matches_eager, block, compiled
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.utils import counters
from torch.fx.passes.regional_inductor import regional_inductor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils.checkpoint import checkpoint

import sednn
from sednn.torch.dynamo import caching, compiler, pickling
from sednn.torch.dynamo.translator import Translator

F = nn.functional

pytestmark = [
    pytest.mark.skipif(not caching._IS_SUPPORTED, reason="this PyTorch is too old"),
    pytest.mark.filterwarnings("ignore:flex_attention"),
]


@contextlib.contextmanager
def start(hits, translates=None):
    """Forgets what a process would, and checks how many graphs come from the cache."""
    torch.compiler.reset()
    counters.clear()
    with mock.patch.object(
        Translator, "translate", autospec=True, side_effect=Translator.translate
    ) as translate:
        yield
    assert counters["aot_autograd"]["autograd_cache_hit"] == hits
    assert translate.called == (hits == 0 if translates is None else translates)


def assert_starts_warm(model, *inputs, **keywords):
    for hits in (0, 1):
        with start(hits):
            assert_matches_eager(copy.deepcopy(model), *inputs, **keywords)


def spelled_attention(q, k):
    return (q @ k.mT * 0.25).softmax(-1) @ k


def whole_attention(q, k):
    return F.rms_norm(F.scaled_dot_product_attention(q, k, k, is_causal=True), [16])


def with_fallback(q, k):
    return torch.lgamma(q.exp() + torch.tensor([1.0, 2.0] * 8, device=q.device)) * k


def checkpointed(q, k):
    return checkpoint(lambda x: (x @ k.mT).tanh(), q, use_reentrant=False)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_convolutional_model(training, dynamic, device):
    model, x = block(device)
    with torch.set_grad_enabled(training):
        assert_starts_warm(model.train(training), x, options={"dynamic": dynamic})


@pytest.mark.parametrize(
    "function", [spelled_attention, whole_attention, with_fallback, checkpointed]
)
def test_other_sizes_are_translated_from_the_saved_nodes(function, device):
    def check(length):
        q, k = torch.randn(2, 2, 3, length, 16, device=device).unbind()
        inputs = (x.clone().requires_grad_() for x in (q, k))
        options = {"dynamic": True, "strict": function is not with_fallback}
        assert_matches_eager(Function(function), *inputs, options=options)

    with start(hits=0):
        check(5)
    with start(hits=1):
        check(5)
    with start(hits=1, translates=True):
        check(7)
    with start(hits=1):
        check(7)


@torch.no_grad()
def test_a_fallback_with_graphs_inside():
    def attend(q):
        return flex_attention(q.sin(), q, q, lambda s, *_: s.exp().lgamma(), mask)

    q = torch.randn(1, 2, 8, 16) / 4
    mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, 8, 8, "cpu")
    for hits in (0, 1):
        with start(hits):
            got = compiled(attend, strict=False)(q)
        torch.testing.assert_close(got, attend(q), atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_flex_attention_and_its_functions(device):
    q = torch.randn(1, 2, 128, 16, device=device)
    mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, 128, 128, device)

    def attend(slope):
        return lambda q: flex_attention(
            q, q, q, lambda s, b, h, i, j: s + slope * j, mask
        )

    for slope, hits in ((0.5, 0), (0.5, 1), (0.25, 0)):
        with start(hits):
            got = compiled(attend(slope), dynamic=False)(q)
        torch.testing.assert_close(got, attend(slope)(q), atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_frozen_weights_are_not_in_the_entry(device):
    for hits in (0, 1):
        model, x = block(device)
        with start(hits):
            call = compiled(model.eval(), freeze=True)
            torch.testing.assert_close(call(x), model(x))
            model[0].weight.mul_(2)
            torch.testing.assert_close(call(x), model(x))


def head(x, labels):
    logits = x.sin()
    return F.cross_entropy(logits, labels), logits


def test_a_warm_backward_skips_unused_results_and_may_run_twice():
    x, labels = torch.randn(4, 5, requires_grad=True), torch.tensor([0, 1, 2, 3])
    want = torch.autograd.grad(head(x, labels)[0], x)
    for hits in (0, 1):
        with start(hits), mock.patch("torch.zeros", wraps=torch.zeros) as zeros:
            loss = compiled(head)(x, labels)[0]
            zeros.reset_mock()
            for _ in range(2):
                got = torch.autograd.grad(loss, x, retain_graph=True)
                torch.testing.assert_close(got, want)
        assert [call.args for call in zeros.call_args_list] == [((),)] * 2


def test_a_warm_start_still_checks_indices():
    for hits in (0, 1):
        with start(hits), pytest.raises(IndexError, match="Target 5 is out of bounds"):
            compiled(head)(torch.randn(2, 5), torch.tensor([0, 5]))


def test_strict_refuses_a_backward_only_when_it_runs():
    x = torch.randn(3, 4, requires_grad=True)
    for hits in (0, 1):
        with start(hits):
            with mock.patch.dict(sednn.torch.dynamo.translator.RULES) as rules:
                del rules[torch.ops.aten.cos.default]
                y = compiled(lambda x: x.sin())(x)
            torch.testing.assert_close(y, x.sin())
            with pytest.raises(sednn.UnsupportedError, match=r"aten\.cos"):
                y.sum().backward()


def test_a_float_that_changes_is_not_kept():
    def scaled(x, factor):
        return F.leaky_relu(x * factor, factor)

    x = torch.randn(3, 4)
    for factors in ((0.5, 0.25, 0.75), (0.125, 0.75, 0.3)):
        torch.compiler.reset()
        for factor in factors:
            torch.testing.assert_close(compiled(scaled)(x, factor), scaled(x, factor))


def test_floats_that_became_constants_need_no_second_trace():
    x = torch.randn(3, 8)
    with start(hits=0):
        assert_matches_eager(nn.LayerNorm(8), x, options={"dynamic": True})
    with start(hits=1), mock.patch.object(compiler, "edit_for_tracing", None):
        assert_matches_eager(nn.LayerNorm(8), x, options={"dynamic": True})
    with start(hits=0):
        assert_matches_eager(nn.LayerNorm(8, eps=0.5), x, options={"dynamic": True})


def test_a_guard_that_tracing_added_holds_in_a_later_process():
    def spread(x):
        return F.interpolate(x, size=8).reshape(-1, 4) + x.narrow(2, 0, 4)[0, 0]

    for length in (8, 6, 8, 16):
        torch.compiler.reset()
        x = torch.randn(2, 3, length)
        torch.testing.assert_close(compiled(spread, dynamic=True)(x), spread(x))


def square(x):
    return x @ x


def run_square(**options):
    x = torch.randn(4, 4)
    torch.testing.assert_close(compiled(square, **options)(x), square(x))


@pytest.mark.parametrize(
    "change",
    [
        lambda: mock.patch.object(pickling, "build_digest", lambda: b"another build"),
        lambda: torch.compiler.config.patch(cache_key_tag="another"),
        lambda: torch.backends.cudnn.flags(enabled=True, allow_tf32=True),
        torch.inference_mode,
    ],
    ids=["build", "tag", "tf32", "inference mode"],
)
def test_what_decides_the_result_is_in_the_key(change):
    with start(hits=0):
        run_square()
    with start(hits=0), change():
        run_square()
    with start(hits=1):
        run_square()


def test_options_are_in_the_key():
    for options in ({}, {"freeze": True}, {"strict": False}, {"deterministic": True}):
        with start(hits=0):
            run_square(**options)


def test_an_entry_of_another_backend_is_not_taken():
    other = aot_autograd(
        fw_compiler=regional_inductor, keep_inference_input_mutations=True
    )
    with torch._functorch.config.patch(
        force_autograd_cache=True,
        bundled_autograd_cache=True,
        force_non_lazy_backward_lowering=True,
    ):
        with start(hits=0):
            run_square()
        with start(hits=0, translates=False):
            torch.compile(square, backend=other)(torch.randn(4, 4))
        assert counters["aot_autograd"]["autograd_cache_saved"] == 1


@pytest.mark.parametrize(
    "switch",
    [
        lambda: torch._functorch.config.patch(enable_autograd_cache=False),
        lambda: torch.compiler.config.patch(force_disable_caches=True),
    ],
)
@pytest.mark.filterwarnings("ignore:dynamo_pgo")
def test_pytorchs_switches_turn_it_off(switch, traced_passes):
    with start(hits=0), switch():
        run_square()
    assert not list(traced_passes.glob("aotautograd/*"))
    with start(hits=0):
        run_square()
    with start(hits=0), switch():
        run_square()


@pytest.mark.parametrize("place", [0.02, 0.5, 0.95, "cut"])
@pytest.mark.parametrize(("files", "hits"), [("a*/*", 0), ("sednn/*/*", 1)])
def test_a_damaged_file_is_a_miss_and_is_replaced(files, hits, place, traced_passes):
    with start(hits=0):
        run_square()
    (path,) = traced_passes.glob(f"aotautograd/{files}")
    data = bytearray(path.read_bytes())
    if place == "cut":
        del data[len(data) // 2 :]
    else:
        data[int(place * len(data))] ^= 1
    path.write_bytes(data)
    with start(hits, translates=True):
        run_square()
    with start(hits=1):
        run_square()


def test_a_pass_that_cannot_be_pickled_still_runs(traced_passes, capfd):
    with mock.patch.object(
        pickling._Pickler, "reducer_override", side_effect=TypeError
    ):
        for _ in range(2):
            with start(hits=0):
                run_square()
    assert not list(traced_passes.glob("aotautograd/*/*"))
    assert capfd.readouterr().err == ""


def test_the_edited_gradient_of_a_custom_op_is_used():
    @torch.library.custom_op("warm_starts::same", mutates_args=())
    def same(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    same.register_fake(torch.empty_like)
    for factor in (2, 3):
        same.register_autograd(lambda _, dy, factor=factor: dy * factor)
        x = torch.ones(3, requires_grad=True)
        with start(hits=0):
            compiled(lambda x: same(x) + 1, strict=False)(x).sum().backward()
        assert x.grad.tolist() == [factor] * 3


def test_an_edited_function_inside_a_checkpoint_is_used():
    factors = []

    @torch.compiler.allow_in_graph
    def hidden(x):
        return x * factors[-1]

    for factor in (2, 3):
        factors.append(factor)
        x = torch.ones(3, requires_grad=True)
        with start(hits=0):
            y = compiled(lambda x: checkpoint(hidden, x, use_reentrant=False))(x)
        assert y.tolist() == [factor] * 3


def test_inputs_that_share_memory_do_not_take_the_entry_of_those_that_do_not():
    def bump(a, b):
        a.add_(1)
        return b * 2

    with start(hits=0):
        assert compiled(bump)(torch.zeros(3), torch.zeros(3)).tolist() == [0, 0, 0]
    with start(hits=0):
        x = torch.zeros(4)
        assert compiled(bump, strict=False)(x[:3], x[1:]).tolist() == [2, 2, 0]


def save(function, path, *inputs, **options):
    call = compiled(function, fullgraph=True, **options).aot_compile((inputs, {}))
    call.save_compiled_function(str(path))


def load(path):
    with path.open("rb") as file:
        return torch.compiler.load_compiled_function(file, f_globals=globals())


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [spelled_attention, with_fallback])
def test_a_saved_function_has_its_executables(function, dynamic, device, tmp_path):
    def check(call, length):
        q, k = (torch.randn(2, 3, length, 16, device=device) for _ in range(2))
        inputs = (q.requires_grad_(), k.requires_grad_())
        got, want = (
            (y := f(*inputs), *torch.autograd.grad(y.square().sum(), inputs))
            for f in (call, function)
        )
        torch.testing.assert_close(got, want, atol=1e-3, rtol=1e-4)
        return inputs

    save(function, tmp_path / "f", *check(function, 5), dynamic=dynamic, strict=False)
    with start(hits=0, translates=False), mock.patch.object(sednn, "compile", None):
        check(call := load(tmp_path / "f"), 5)
    if dynamic:
        check(call, 7)


@torch.no_grad()
def test_a_saved_function_folds_the_weights_that_it_is_given(tmp_path, traced_passes):
    def apply(model, x):
        return model(x)

    model, x = block("cpu")
    save(apply, tmp_path / "f", model.eval(), x, freeze=True)
    assert not list(traced_passes.glob("aotautograd/*"))
    with start(hits=0, translates=False), mock.patch.object(sednn, "compile", None):
        model, x = block("cpu")
        torch.testing.assert_close(load(tmp_path / "f")(model.eval(), x), model(x))


def test_a_saved_function_guards_a_float_that_it_needs_as_a_constant(tmp_path):
    def leak(x, slope):
        return F.leaky_relu(x, slope)

    save(leak, tmp_path / "f", torch.randn(3, 4), 0.25, dynamic=True)
    call, x = load(tmp_path / "f"), torch.randn(5, 6)
    torch.testing.assert_close(call(x, 0.25), leak(x, 0.25))
    with pytest.raises(RuntimeError, match="slope"):
        call(x, 0.5)


def test_a_function_of_another_build_is_refused(tmp_path):
    save(square, tmp_path / "f", torch.randn(4, 4))
    with (
        mock.patch.object(pickling, "build_digest", lambda: bytes(32)),
        pytest.raises(sednn.InvalidArgumentError, match="another build"),
    ):
        load(tmp_path / "f")


PROCESS = """
import sys
import torch
from torch._dynamo.utils import counters
from torch.nn.functional import cross_entropy
import sednn.torch
from sednn.torch.dynamo import compiler, translator

def loss(model, x, labels):
    return cross_entropy(model(x), labels)

def check(call):
    got, want = (
        (y := f(model, x, labels), *torch.autograd.grad(y, [*model.parameters()]))
        for f in (call, loss)
    )
    torch.testing.assert_close(got, want)

model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.RMSNorm(8))
x, labels = torch.randn(4, 8), torch.arange(4)
call = torch.compile(loss, backend="sednn", fullgraph=True)
if sys.argv[1] == "cold":
    check(call)
    call.aot_compile(((model, x, labels), {})).save_compiled_function("saved")
else:
    compiler.rewrite = translator.Translator.translate = None
    check(call)
    assert counters["aot_autograd"]["autograd_cache_hit"] == 1
    sednn.compile = None
    with open("saved", "rb") as file:
        check(torch.compiler.load_compiled_function(file))
"""


def test_a_second_process_neither_traces_nor_translates(tmp_path):
    (tmp_path / "train.py").write_text(PROCESS)
    for seed, kind in enumerate(["cold", "warm"]):
        environment = {**os.environ, "PYTHONHASHSEED": str(seed)}
        command = [sys.executable, "train.py", kind]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)
