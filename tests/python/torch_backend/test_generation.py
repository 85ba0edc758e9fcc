"""transformers' `generate` compiles its decoding step with the backend."""

import pytest
import torch
import transformers as tf

from sednn.torch.dynamo.region import Region

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 16


@pytest.mark.parametrize(
    "prompts",
    [
        ["The capital of France is"],
        ["Once upon a time", "To make a good cup of tea, you should first of all"],
    ],
    ids=["one prompt", "left padding"],
)
def test_smollm2_gives_eagers_greedy_tokens(prompts, monkeypatch):
    model = tf.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    tokenizer = tf.AutoTokenizer.from_pretrained(NAME, padding_side="left")
    batch = tokenizer(prompts, padding=True, return_tensors="pt")
    assert batch.attention_mask[0, 0] == (len(prompts) == 1)
    assert_eagers_tokens(model, batch, monkeypatch)


def test_a_small_llama_gives_eagers_greedy_tokens(device, monkeypatch):
    """It needs no download."""
    config = tf.LlamaConfig(
        vocab_size=500,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,
        pad_token_id=0,
    )
    tokens = torch.randint(3, 500, (2, 9), device=device)
    tokens[0, :4] = 0
    batch = {"input_ids": tokens, "attention_mask": tokens.sign()}
    model = tf.LlamaForCausalLM(config).eval().to(device)
    assert_eagers_tokens(model, batch, monkeypatch)


def assert_eagers_tokens(model, batch, monkeypatch):
    settings = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "do_sample": False}
    want = model.generate(**batch, **settings)

    config = tf.CompileConfig(backend="sednn")
    config._compile_all_devices = True  # Or transformers would not compile on the CPU.
    regions, run = [], Region.run

    def watched(region, *arguments):
        regions.append(region)
        return run(region, *arguments)

    monkeypatch.setattr(Region, "run", watched)
    got = model.generate(
        **batch, **settings, cache_implementation="static", compile_config=config
    )
    assert got.tolist() == want.tolist()
    # One region is the whole step. The prompt, which gives the first token, runs eagerly.
    assert regions == regions[:1] * (TOKENS - 1) != []
