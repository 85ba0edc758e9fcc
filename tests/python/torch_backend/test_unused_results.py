"""The backward of a call, some of whose results the loss does not use."""

import pytest
import torch
import transformers as tf
from eager_comparison import compiled

from sednn.torch.dynamo.region import Region


def head(x, w):
    logits = x @ w
    return logits.square().mean(), logits, torch.lgamma(w.exp()), x.sin()


def gradients(call, used, device, rows=4):
    torch.manual_seed(0)
    x = torch.randn(rows, 8, device=device, requires_grad=True)
    w = torch.randn(8, 16, device=device, requires_grad=True)
    results = call(x, w)
    loss = sum(results[i].sum() for i in used)
    return torch.autograd.grad(loss, (x, w), materialize_grads=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_any_of_them_give_eagers_gradients(device, dynamic):
    call = compiled(head, dynamic, strict=False)
    for used in ([0], [1], [0, 1, 2, 3], [2], [3], [0]):
        torch.testing.assert_close(
            gradients(call, used, device), gradients(head, used, device)
        )


def test_no_zeros_are_stored_for_them(device, monkeypatch):
    logits, run = [], Region.run

    def watched(self, *arguments):
        logits.extend(x for x in arguments if x.shape == (4, 16))
        return run(self, *arguments)

    monkeypatch.setattr(Region, "run", watched)
    gradients(compiled(lambda x, w: head(x, w)[:2]), [0], device)
    assert sorted(x.untyped_storage().nbytes() for x in logits) == [4, 4 * 4 * 16]


def test_a_masked_language_model_fills_no_tensor_for_its_logits(device):
    config = tf.RobertaConfig(
        vocab_size=101,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=16,
    )
    call = compiled(tf.RobertaForMaskedLM(config).to(device))
    ids = torch.randint(2, 101, (4, 8), device=device)
    loss = call(input_ids=ids, labels=ids).loss
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=True) as profile:
        loss.backward()
    zeroed = [e.input_shapes[0] for e in profile.events() if e.name == "aten::zero_"]
    assert [] in zeroed
    assert [4, 8, 101] not in zeroed


def test_the_node_of_another_backend_keeps_its_zeros(device):
    theirs = torch.compile(lambda x: (x.sin(), x.cos()), backend="aot_eager")
    ours = compiled(lambda y: (y, y.exp(), y.tanh()))
    x = torch.randn(4, device=device, requires_grad=True)
    ours(theirs(x)[0])[1].sum().backward()
    torch.testing.assert_close(x.grad, x.sin().exp() * x.cos())


def test_compiled_autograd_gets_its_zeros(device):
    with torch._dynamo.config.patch(compiled_autograd=True):
        call = compiled(lambda x, w: head(x, w)[:2])
        step = torch.compile(lambda loss: loss.backward(), backend="aot_eager")
        x = torch.randn(4, 8, device=device, requires_grad=True)
        w = torch.randn(8, 16, device=device)
        step(call(x, w)[0])
    torch.testing.assert_close(x.grad, x @ w @ w.T / 32)
