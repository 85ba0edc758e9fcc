"""Training steps of more architectures, with their libraries' default settings.

Large ones have fewer layers than their releases.
"""

import functools
import importlib
from collections.abc import Mapping
from typing import Any

import torch.nn.functional as F

from benchmarks.harness.workload import Form, Instance, Model, indices, normal
from benchmarks.workloads import language_models
from benchmarks.workloads.vision_models import classifier, in_form


def decoder(kind: str, layers: int, **settings: Any) -> Model:
    return language_models.training(
        f"{kind}ForCausalLM",
        (4, 1024),
        masked=True,
        num_hidden_layers=layers,
        **settings,
    )


def encoder(kind: str, layers: int, **settings: Any) -> Model:
    return language_models.training(
        f"{kind}ForMaskedLM",
        (16, 384),
        masked=True,
        mixed=True,
        num_hidden_layers=layers,
        **settings,
    )


def speech(module: Any) -> Mapping[str, object]:
    """Half a minute of sound for each sample, and its text."""
    features = normal(16, module.config.num_mel_bins, 3000).to(module.dtype)
    labels = indices(module.config.vocab_size, 16, 128)
    return {"input_features": features, "labels": labels, "use_cache": False}


def from_timm(name: str, batch: int) -> Model:
    def build(form: Form) -> Instance:
        module = importlib.import_module("timm").create_model(name)
        # Some start at zero, which would leave most gradients nothing to check.
        for label, parameter in module.named_parameters():
            if label.endswith("weight") and not parameter.any():
                parameter.normal_(0, 0.05)
        return classifier(form, module, normal(batch, 3, 224, 224))

    return Model(build, training=True, fewest_elements_alone=1 << 16)


def denoiser(kind: str, dims: tuple[int, ...]) -> Model:
    def build(form: Form) -> Instance:
        module = getattr(importlib.import_module("diffusers"), kind)()
        module, x = in_form(form, module, normal(*dims))
        steps, noise = indices(1000, len(x)), normal(*dims).float()
        return Instance(
            module, lambda call: F.mse_loss(call(x, steps).sample.float(), noise)
        )

    return Model(build, training=True, fewest_elements_alone=1 << 16)


_MODELS = {
    "mistral": decoder("Mistral", 2),
    "qwen3": decoder("Qwen3", 1),
    "gemma2": decoder("Gemma2", 2),
    "phi3": decoder("Phi3", 2),
    "gpt_neox": decoder("GPTNeoX", 1),
    "opt": decoder("OPT", 6, has_dropout=True),
    "falcon": decoder("Falcon", 2),
    "roberta": encoder("Roberta", 6, has_dropout=True),
    "deberta_v2": encoder("DebertaV2", 2, has_dropout=True),
    "modernbert": encoder("ModernBert", 6),
    "distilbert": encoder("DistilBert", 6, has_dropout=True),
    "bart": language_models.training(
        "BartForConditionalGeneration",
        (16, 512),
        masked=True,
        has_dropout=True,
        encoder_layers=2,
        decoder_layers=2,
    ),
    "whisper": Model(
        functools.partial(
            language_models.build, "WhisperForConditionalGeneration", speech, {}, True
        ),
        training=True,
    ),
    "resnet50": from_timm("resnet50", 128),
    "regnety": from_timm("regnety_032", 64),
    "mobilenetv3": from_timm("mobilenetv3_large_100", 128),
    "densenet": from_timm("densenet121", 64),
    "convnext": from_timm("convnext_tiny", 64),
    "vit": from_timm("vit_base_patch16_224", 64),
    "mixer": from_timm("mixer_b16_224", 64),
    "poolformer": from_timm("poolformer_s12", 64),
    "unet": denoiser("UNet2DModel", (16, 3, 64, 64)),
}
TRAINING = {f"{name}_training": model for name, model in _MODELS.items()}
