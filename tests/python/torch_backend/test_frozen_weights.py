"""With `freeze`, folded weights follow every change of the model's."""

import pytest
import torch
from eager_comparison import assert_near, block, compiled


def optimize(model, **keywords):
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.SGD(model.parameters(), 0.1, **keywords).step()


def load(model, **keywords):
    device = next(model.parameters()).device
    model.load_state_dict(block(device)[0].state_dict(), **keywords)


def train(model):
    model.train()(block(next(model.parameters()).device)[1] + 5)
    model.eval()


CHANGES = {
    "step": optimize,
    "fused step": lambda model: optimize(model, fused=True),
    "load": load,
    "assign": lambda model: load(model, assign=True),
    "statistics": train,
}


@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_folded_weights_never_go_stale(device, freeze):
    model, x = block(device)
    call = compiled(model.eval(), freeze=freeze)
    for name, change in CHANGES.items():
        before = call(x)
        change(model)
        assert not torch.allclose(model(x), before), name
        assert_near({name: call(x)}, {name: model(x)}, 1e-5)


@torch.no_grad()
def test_frozen_models_of_one_class_keep_their_own_weights(device):
    (first, x), (second, _) = block(device), block(device)
    calls = {m: compiled(m.eval(), freeze=True) for m in (first, second)}
    for model in (first, second, first):
        assert_near({"y": calls[model](x)}, {"y": model(x)}, 1e-5)
