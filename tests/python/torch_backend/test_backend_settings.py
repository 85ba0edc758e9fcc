"""The backend's options, and the switches of PyTorch's that it follows."""

from unittest import mock

import pytest
import torch
from eager_comparison import compiled
from torch import nn

import sednn
import sednn.torch
from sednn.torch import eager

F = nn.functional


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"options": {"strikt": True}}, "no option strikt"),
        ({"options": {"tuning": "some"}}, "tuning"),
        ({"mode": "fastest"}, "no mode fastest"),
    ],
)
def test_unknown_settings_are_refused(keywords, message):
    with pytest.raises(Exception, match=message):
        torch.compile(lambda x: x + 1, backend="sednn", **keywords)(torch.ones(2))


def test_tuning_hears_of_a_full_device_as_it_expects(monkeypatch):
    monkeypatch.setattr(torch, "empty", mock.Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(MemoryError):
        eager.idle_allocator(torch.device("cpu"))(16)


def test_determinism_is_read_at_each_call(device, monkeypatch):
    monkeypatch.setattr(sednn, "compile", spy := mock.Mock(wraps=sednn.compile))
    call, x = compiled(lambda x: x @ x), torch.ones(4, 4, device=device)
    for switch in (False, True, False, True):
        with torch.backends.cudnn.flags(enabled=True, deterministic=switch):
            call(x)
    assert [c.kwargs["deterministic"] for c in spy.call_args_list] == [False, True]


@pytest.mark.gpu
def test_tf32_is_read_at_each_call():
    x, w = (
        torch.randn(dims, device="cuda").to(memory_format=torch.channels_last)
        for dims in ([16, 128, 32, 32], [128, 128, 3, 3])
    )
    call, want = compiled(lambda x, w: F.conv2d(x, w)), F.conv2d(x.double(), w.double())
    for allowed in (True, False, True):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed):
            error = (call(x, w) - want).norm() / want.norm()
        assert (error > 2e-5) == allowed
