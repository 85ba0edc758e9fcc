"""200 steps of training follow eager PyTorch's loss curve."""

import copy

import pytest
import torch
import transformers as tf
from eager_comparison import compiled

STEPS, WORDS = 200, 64
SIZES = {"vocab_size": WORDS, "hidden_size": 64, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "bos_token_id": 0, "eos_token_id": 0}


def gpt():
    model = tf.GPT2LMHeadModel(tf.GPT2Config(**SIZES, n_positions=32))
    model.loss_type = "ForCausalLM"  # Or it logs a warning, which breaks the graph.
    return model


def mixture():
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    config = tf.Qwen3MoeConfig(**SIZES, **experts, num_key_value_heads=1)
    return tf.Qwen3MoeForCausalLM(
        config
    ).bfloat16()  # `_grouped_mm` traces no other type.


def curve(model, call, device):
    """The mean loss of each 20 steps. A word is the last one plus a stride, or noise."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    dice, losses = torch.Generator().manual_seed(1), []
    for _ in range(STEPS):
        first, noise = (
            torch.randint(WORDS, dims, generator=dice) for dims in ([8, 1], [8, 32])
        )
        words = (first + 3 * torch.arange(32)) % WORDS
        words = words.where(torch.rand(8, 32, generator=dice) > 0.1, noise).to(device)
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = call(input_ids=words, labels=words, use_cache=False).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses).view(-1, 20).mean(1).cpu()


@pytest.mark.parametrize("make", [gpt, mixture])
def test_the_loss_falls_as_eagers_does(device, make):
    model = make().to(device).train()
    twin = copy.deepcopy(model)
    # Before Hopper, PyTorch keeps the experts' products.
    got = curve(model, compiled(model, fullgraph=True, strict=device == "cpu"), device)
    want = curve(twin, twin, device)
    assert want[-1] < want[0] / 2
    # Dropout draws other masks, which moves eager's own curve by up to 2%.
    torch.testing.assert_close(got, want, rtol=0.03, atol=0)
