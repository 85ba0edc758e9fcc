"""Arrays that contradict their tensors are refused, and other views are welcome."""

import pytest
import torch
from frontend_script import MODES, Script, channels_last, close, randn

import sednn.frontend as cudnn

SQUARE, WIDE = randn(4, 4), randn(4, 8)
IMAGE = channels_last(randn(2, 3, 4, 5))
HEADS = randn(2, 5, 3, 4).transpose(1, 2)  # Token by token.


def negation(device, x):
    s = Script(device)
    given = s.input(x)
    y = s.g.neg(given).set_output(True)
    s.pack[y] = torch.zeros(x.shape, dtype=torch.float32, device=device)
    y.set_dim(x.shape).set_stride(s.pack[y].stride())
    s.g.build(MODES)
    return s, given, y


def memory_of(x):
    return x.as_strided([x.untyped_storage().nbytes() // x.itemsize], [1])


CONTRADICTIONS = {
    "transposed": (SQUARE, lambda x: x.t()),
    "transposed, with an axis of 1": (SQUARE, lambda x: x.t()[None]),
    "transposed, for a flat one": (SQUARE.flatten(), lambda x: x.view(4, 4).t()),
    "another type of that width": (SQUARE, lambda x: x.int()),
    "a wider type": (SQUARE, lambda x: x.double()),
    "flat, of another type": (SQUARE, lambda x: x.flatten().view(torch.float16)),
    "with gaps": (SQUARE, lambda x: x.repeat(1, 2)[:, :4]),
    "with longer rows": (SQUARE, lambda x: x.repeat(1, 2)),
    "flat, with gaps": (SQUARE, lambda x: x.flatten().repeat(2)[::2]),
    "bytes with gaps": (SQUARE, lambda x: x.new_zeros(128, dtype=torch.uint8)[::2]),
    "channels first": (IMAGE, lambda x: x.contiguous()),
    "channels last": (IMAGE.contiguous(), channels_last),
    "channels last, in other dims": (
        IMAGE.contiguous().flatten(2),
        lambda x: channels_last(x.view(IMAGE.shape)),
    ),
    "the axes swapped in a copy": (WIDE, lambda x: x.t().contiguous()),
    "strided bytes for bytes": (SQUARE.to(torch.int8), lambda x: x.byte().t()),
}


@pytest.mark.parametrize("name", CONTRADICTIONS)
def test_a_contradiction_is_refused_at_the_first_launch_and_at_later_ones(device, name):
    x, change = CONTRADICTIONS[name]
    s, given, y = negation(device, x)
    wrong = s.pack | {given: change(s.pack[given])}
    for launches in (0, 20):
        for _ in range(launches):
            s.execute()
        s.pack[y].zero_()
        with pytest.raises(RuntimeError, match=r"uid 1.*is declared"):
            s.g.execute(wrong, s.workspace())
        assert not s.pack[y].any()


VIEWS = {
    "bytes": (IMAGE, lambda x: memory_of(x).view(torch.uint8)),
    "signed bytes in rows": (WIDE, lambda x: x.view(torch.int8)),
    "flat": (IMAGE, memory_of),
    "flat and larger": (IMAGE, lambda x: memory_of(x).repeat(2)),
    "more samples": (IMAGE, lambda x: channels_last(x.repeat(2, 1, 1, 1))),
    "reshaped": (WIDE, lambda x: x.view(2, 16)),
    "reshaped, channels last": (IMAGE, lambda x: x.flatten(2)),
    "axes of 1": (WIDE[None], lambda x: x.as_strided([4, 1, 8], [8, 77, 1])),
    "permuted": (WIDE, lambda x: x.t()),
    "permuted into the order of memory": (HEADS, lambda x: x.transpose(1, 2)),
    "heads joined, with gaps": (
        randn(2, 5, 3, 3, 4)[:, :, 0].transpose(1, 2),
        lambda x: x.transpose(1, 2).flatten(2),
    ),
}


@pytest.mark.parametrize("name", VIEWS)
def test_another_view_of_the_memory_is_welcome(device, name):
    x, change = VIEWS[name]
    s, given, y = negation(device, x)
    s.g.execute(s.pack | {given: change(s.pack[given])}, s.workspace())
    close(s.pack[y], -x)


def test_outputs_and_overridden_shapes_are_checked_too(device):
    s, given, y = negation(device, SQUARE)
    with pytest.raises(cudnn.errors.UsageError, match=r"output.*is declared"):
        s.g.execute(s.pack | {y: s.pack[y].t()}, s.workspace())
    overrides = ([given.get_uid()], [[4, 4]], [[1, 4]])
    with pytest.raises(cudnn.errors.UsageError, match=r"input.*is declared"):
        s.g.execute(s.pack, s.workspace(), None, *overrides)
    s.g.execute(s.pack | {given: s.pack[given].t()}, s.workspace(), None, *overrides)
    close(s.pack[y], -SQUARE.t())
