"""Unchanged models of the transformers library, with fewer layers than their releases."""

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any

import torch

from benchmarks.harness.device import device, size
from benchmarks.harness.workload import (
    Form,
    Instance,
    Model,
    NewShapes,
    Tensors,
    indices,
)

# From a model to the arguments of its call.
Inputs = Callable[[Any], Mapping[str, object]]

SHRUNKEN = {
    "num_hidden_layers": 1,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 128,
}
LLAMA_1B: dict[str, Any] = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
}


def transformers() -> Any:
    """Imported on first use, so that the other workloads run without it."""
    return importlib.import_module("transformers")


def build(
    kind: str, inputs: Inputs, settings: Mapping[str, object], mixed: bool, form: Form
) -> Instance:
    """With `mixed`, parameters are f32 under autocast. Otherwise they are bf16."""
    model_class = getattr(transformers(), kind)
    config = model_class.config_class(**{**settings, **size({}, SHRUNKEN)})
    if form != "timed":
        rates = (k for k, x in vars(config).items() if "drop" in k and type(x) is float)
        config.update(dict.fromkeys(rates, 0.0))
    with torch.device(device()):
        module = model_class(config)
    if not mixed:
        module.bfloat16()
    if form == "exact":
        module.float()

    def forward(call: Any, given: Mapping[str, object] = inputs(module)) -> Any:
        with torch.autocast(device(), torch.bfloat16, mixed and form != "exact"):
            return call(**given)[0]

    return Instance(module, forward)


def padded(tokens: torch.Tensor) -> Tensors:
    """Each sample keeps from a quarter of its tokens to all."""
    batch, length = tokens.shape
    lengths = length // 4 + indices(length - length // 4 + 1, batch, 1)
    mask = torch.arange(length, device=device()) < lengths
    return {"input_ids": tokens, "attention_mask": mask.long()}


def training(
    kind: str,
    dims: tuple[int, int],
    *,
    masked: bool,
    mixed: bool = False,
    has_dropout: bool = False,
    **settings: object,
) -> Model:
    def inputs(module: Any) -> Mapping[str, object]:
        tokens = indices(module.config.vocab_size, *size(dims, (2, 16)))
        given = padded(tokens) if masked else {"input_ids": tokens}
        return {**given, "labels": tokens, "use_cache": False}

    make = functools.partial(build, kind, inputs, settings, mixed)
    return Model(make, training=True, has_dropout=has_dropout)


def inference(
    kind: str, inputs: Inputs, **settings: object
) -> Callable[[Form], Instance]:
    return functools.partial(build, kind, inputs, settings, False)


def next_token(module: Any, batch: int = 1) -> Mapping[str, object]:
    """After a prompt of 512. Each call adds a key to the cache."""
    cache = transformers().StaticCache(config=module.config, max_cache_len=2048)
    prompt = size(512, 16)
    module(indices(99, batch, prompt), past_key_values=cache)
    return {
        "input_ids": indices(99, batch, 1),
        "past_key_values": cache,
        "position_ids": torch.full((batch, 1), prompt, device=device()),
    }


def queries(batch: int, length: int) -> Tensors:
    return padded(indices(99, batch, length))


def changing_lengths() -> list[Tensors]:
    longest, count = size((400, 30), (60, 3))
    generator = torch.Generator().manual_seed(1)
    lengths = torch.randint(20, longest, (count,), generator=generator)
    return [queries(8, length) for length in lengths.tolist()]


TRAINING = {
    "gpt2_training": training(
        "GPT2LMHeadModel",
        (8, 1024),
        masked=False,
        mixed=True,
        has_dropout=True,
        num_hidden_layers=6,
    ),
    "bert_masked_training": training(
        "BertForMaskedLM",
        (32, 512),
        masked=True,
        mixed=True,
        has_dropout=True,
        num_hidden_layers=6,
    ),
    "llama_training": training(
        "LlamaForCausalLM", (2, 2048), masked=True, num_hidden_layers=4, **LLAMA_1B
    ),
    "t5_training": training(
        "T5ForConditionalGeneration",
        (16, 512),
        masked=True,
        has_dropout=True,
        num_hidden_layers=3,
        num_decoder_layers=3,
        decoder_start_token_id=0,
    ),
    "moe_training": training(
        "Qwen3MoeForCausalLM",
        (2, 2048),
        masked=False,
        num_hidden_layers=2,
        num_experts=32,
        hidden_size=2048,
        vocab_size=32000,
    ),
}
INFERENCE = {
    "llama_decode": Model(
        inference("LlamaForCausalLM", next_token, num_hidden_layers=16, **LLAMA_1B),
        training=False,
    ),
    "bert_one_query": Model(
        inference("BertModel", lambda _: queries(1, size(128, 16))), training=False
    ),
}
NEW_SHAPES = {
    "bert_lengths": NewShapes(
        inference("BertModel", lambda _: {}, num_hidden_layers=6), changing_lengths
    )
}
