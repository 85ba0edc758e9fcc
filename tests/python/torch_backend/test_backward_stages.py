"""A large backward runs in stages, and frees saved tensors between them."""

import copy
import weakref

import pytest
import torch
from eager_comparison import assert_matches_eager, compiled
from torch import nn

import sednn.torch
from sednn.torch.dynamo import stages
from sednn.torch.dynamo.region import Region


@pytest.fixture
def staged(monkeypatch):
    monkeypatch.setattr(stages, "_LEAST_BYTES", 1)


def convolutions(device):
    layers = [(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())]
    model = nn.Sequential(*(copy.deepcopy(m) for block in 9 * layers for m in block))
    return model.to(device), torch.randn(2, 8, 6, 6, device=device, requires_grad=True)


def encoder(device):
    layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True)
    model = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
    return model.to(device), torch.randn(2, 8, 16, device=device, requires_grad=True)


def test_a_small_backward_stays_whole():
    assert len(sednn.torch.explain(*convolutions("cpu")).backward) == 1


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("make", [convolutions, encoder])
def test_stages_give_eagers_gradients(device, staged, make, dynamic):
    model, x = make(device)
    assert len(sednn.torch.explain(model, x).backward) > 2
    assert_matches_eager(model, x, bound=1e-3, options={"dynamic": dynamic})


def test_stages_pass_images_channels_last(staged):
    model, x = convolutions("cpu")
    *earlier, last = sednn.torch.explain(model, x).backward
    images = [p for g in earlier for p in g.outputs if list(p.dims) == list(x.shape)]
    assert len(images) == len(earlier)
    assert all(port.strides[1] == 1 for port in images)
    assert [p.strides[3] for p in last.outputs if list(p.dims) == list(x.shape)] == [1]


@pytest.mark.parametrize("retain", [False, True])
def test_saved_tensors_are_freed_between_stages(staged, monkeypatch, retain):
    saved, alive, run = [], [], Region.run

    def watched(self, *arguments):
        alive.append(sum(memory() is not None for memory in saved))
        results = run(self, *arguments)
        if not saved:
            saved.extend(weakref.ref(x.untyped_storage()) for x in results)
        return results

    model, x = convolutions("cpu")
    monkeypatch.setattr(Region, "run", watched)
    call = compiled(model)
    # Compiling leaves garbage that refers to its operands.
    torch.autograd.grad(call(x).square().sum(), x, retain_graph=retain)
    saved.clear()
    alive.clear()
    y = call(x)
    (first,) = torch.autograd.grad(y.square().sum(), x, retain_graph=retain)
    counts = alive[1:]
    assert len(counts) == 4
    if retain:
        assert len(set(counts)) == 1
        assert torch.equal(first, torch.autograd.grad(y.square().sum(), x)[0])
    else:
        assert counts == sorted(set(counts), reverse=True)
