"""Inference of more models, with their libraries' default settings, at two batch sizes."""

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any

from benchmarks.harness.workload import Form, Instance, Model, normal
from benchmarks.workloads.language_models import (
    LLAMA_1B,
    inference,
    next_token,
    queries,
)
from benchmarks.workloads.vision_models import in_form

# From a batch size to a model.
Maker = Callable[[int], Callable[[Form], Instance]]

LLAMA_8B: dict[str, Any] = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}


def text(kind: str, length: int, **settings: object) -> Maker:
    return lambda batch: inference(kind, lambda _: queries(batch, length), **settings)


def waveform(batch: int) -> Callable[[Form], Instance]:
    """Ten seconds of sound for each sample."""

    def inputs(module: Any) -> Mapping[str, object]:
        return {"input_values": normal(batch, 160_000).to(module.dtype)}

    return inference("Wav2Vec2Model", inputs)


def spectrogram(batch: int) -> Callable[[Form], Instance]:
    def inputs(module: Any) -> Mapping[str, object]:
        features = normal(batch, module.config.num_mel_bins, 3000)
        return {"input_features": features.to(module.dtype)}

    return inference("WhisperForAudioClassification", inputs)


def images(name: str) -> Maker:
    def build(batch: int, form: Form) -> Instance:
        module = importlib.import_module("timm").create_model(name)
        module, x = in_form(form, module, normal(batch, 3, 224, 224))
        return Instance(module, lambda call: call(x))

    return lambda batch: functools.partial(build, batch)


def denoiser(batch: int) -> Callable[[Form], Instance]:
    def build(form: Form) -> Instance:
        module = importlib.import_module("diffusers").UNet2DModel()
        module, x = in_form(form, module, normal(batch, 3, 64, 64))
        steps = x.new_full([batch], 500).long()
        return Instance(module, lambda call: call(x, steps).sample)

    return build


def decoding(batch: int, settings: Mapping[str, Any]) -> Model:
    inputs = functools.partial(next_token, batch=batch)
    return Model(inference("LlamaForCausalLM", inputs, **settings), training=False)


# Each with its large batch.
_MODELS: dict[str, tuple[Maker, int]] = {
    "distilbert": (text("DistilBertModel", 128), 64),
    "modernbert": (text("ModernBertModel", 512), 32),
    "t5_encoder": (text("T5EncoderModel", 256), 64),
    "gpt2_prompt": (text("GPT2Model", 512, use_cache=False), 32),
    "mobilenetv3": (images("mobilenetv3_large_100"), 256),
    "convnext": (images("convnext_tiny"), 128),
    "swin": (images("swin_tiny_patch4_window7_224"), 128),
    "wav2vec2": (waveform, 16),
    "whisper_encoder": (spectrogram, 32),
    "unet": (denoiser, 32),
}
INFERENCE = {
    f"{name}_b{batch}": Model(make(batch), training=False)
    for name, (make, large) in _MODELS.items()
    for batch in (1, large)
}
DECODING_8B = {f"llama_8b_decode_b{n}": decoding(n, LLAMA_8B) for n in (1, 16)}
DECODING = {
    **DECODING_8B,
    "llama_decode_b16": decoding(16, {**LLAMA_1B, "num_hidden_layers": 16}),
}
