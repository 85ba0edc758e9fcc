"""Whole models in strict mode, against eager PyTorch."""

import copy

import pytest
import torch
import torchvision
from eager_comparison import assert_matches_eager, compiled
from torchvision.models import mobilenetv3, resnet

import sednn.torch

F = torch.nn.functional

WHOLE = {"fullgraph": True}
NO_DROPOUT = {
    "gpt2": {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0},
    "bert": {"attention_probs_dropout_prob": 0.0, "hidden_dropout_prob": 0.0},
}
TINY = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
TINY_TEXT = {**TINY, "vocab_size": 50, "bos_token_id": 1, "eos_token_id": 2}


def images(full):
    size = 224 if full else 40
    return torch.randn(4, 3, size, size)


def tokens(full):
    ids = torch.randint(3, 50, (2, 128 if full else 10))
    return {"input_ids": ids, "labels": ids}


def resnet50(full):
    if full:
        return torchvision.models.resnet50(), {"x": images(full)}
    model = resnet.ResNet(resnet.Bottleneck, [2, 1, 1, 1], 10, width_per_group=8)
    model.layer3 = model.layer4 = torch.nn.Identity()
    model.fc = torch.nn.Linear(512, 10)
    return model, {"x": images(full)}


def mobilenet_v3(full):
    blocks, last = mobilenetv3._mobilenet_v3_conf(
        "mobilenet_v3_large" if full else "mobilenet_v3_small"
    )
    model = mobilenetv3.MobileNetV3(blocks if full else blocks[:4], last, dropout=0.0)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.bias.data.uniform_(
                -1, 1
            )  # Or some means would be only rounding error.
    return model, {"x": images(full)}


def gpt2(full):
    from transformers import GPT2Config, GPT2LMHeadModel  # Slow to import.

    config = GPT2Config(**NO_DROPOUT["gpt2"], **({} if full else TINY_TEXT))
    model = GPT2LMHeadModel(config)
    model.loss_type = "ForCausalLM"  # Or a warning would break the graph.
    return model, tokens(full)


def bert(full):
    from transformers import BertConfig, BertForMaskedLM

    config = BertConfig(**NO_DROPOUT["bert"], **({} if full else TINY_TEXT))
    inputs = tokens(full)
    inputs["attention_mask"] = torch.ones_like(inputs["labels"])
    inputs["attention_mask"][1, -3:] = 0
    return BertForMaskedLM(config), inputs


def vit(full):
    from transformers import ViTConfig, ViTForImageClassification

    config = ViTConfig(**({} if full else {**TINY, "image_size": 40, "patch_size": 8}))
    inputs = {"pixel_values": images(full), "labels": torch.tensor([0, 1, 1, 0])}
    return ViTForImageClassification(config), inputs


def llama(full):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {
        "num_hidden_layers": 4,
        "num_key_value_heads": 8,
        "intermediate_size": 14336,
    }
    config = LlamaConfig(**(sizes if full else {**TINY_TEXT, "num_key_value_heads": 2}))
    return LlamaForCausalLM(config), tokens(full)


def tiny(kind, **settings):
    import transformers

    model_class = getattr(transformers, kind)
    return model_class(model_class.config_class(**settings))


@pytest.mark.parametrize("kind", ["Qwen3MoeForCausalLM", "GptOssForCausalLM"])
def test_a_mixture_of_experts_is_one_graph_in_each_pass(kind):
    """transformers uses grouped products only in bf16."""
    settings = {"num_key_value_heads": 2, "head_dim": 8, "moe_intermediate_size": 16}
    experts = {"num_experts": 4, "num_local_experts": 4, "num_experts_per_tok": 2}
    model = tiny(kind, **TINY_TEXT, **settings, **experts).bfloat16()
    # Each token has clear favourites, since eager would break a tie otherwise.
    model.get_input_embeddings().weight.data[:, :4] = torch.rand(50, 4).argsort() / 8
    for name, weight in model.named_parameters():
        if name.endswith(("gate.weight", "router.weight")):
            weight.data.copy_(torch.eye(*weight.shape) / 4)
    inputs = {**tokens(full=False), "use_cache": False}
    found = sednn.torch.explain(model, **inputs)
    assert (len(found.forward), len(found.backward), found.fallbacks) == (1, 1, [])
    assert_matches_eager(model, bound=3e-2, **inputs)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        # Bicubic resizing of its positions, and writes to slices.
        ("Dinov2ForImageClassification", {**TINY, "image_size": 24, "patch_size": 8}),
        (
            "Swinv2ForImageClassification",
            {"image_size": 40, "embed_dim": 8, "depths": [2], "num_heads": [2]}
            | {"window_size": 5, "drop_path_rate": 0.0},
        ),
    ],
)
def test_more_vision_models_match_eager(kind, settings):
    inputs = {"pixel_values": images(full=False), "labels": torch.tensor([0, 1, 1, 0])}
    assert_matches_eager(tiny(kind, **settings), bound=2e-4, options=WHOLE, **inputs)


MODELS = [resnet50, mobilenet_v3, gpt2, bert, vit, llama]


@pytest.mark.parametrize("training", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize("make", MODELS)
def test_small_models_match_eager(make, training):
    model, inputs = make(full=False)
    with torch.set_grad_enabled(training):
        got, _ = assert_matches_eager(
            model.train(training), bound=2e-4, options=WHOLE, **inputs
        )
    assert any(name.startswith("gradient") for name in got) == training


def assert_trains_like_eager_in_f64(model, x):
    """PyTorch's hard activations round 1/6 to f32, so its copy spells them out."""
    twin = copy.deepcopy(model.double().train())
    for module in twin.modules():
        if isinstance(module, torch.nn.Hardsigmoid):
            module.forward = lambda x: F.relu6(x + 3) / 6
        elif isinstance(module, torch.nn.Hardswish):
            module.forward = lambda x: x * F.relu6(x + 3) / 6
    assert_matches_eager(model, x.double(), bound=1e-9, options=WHOLE, twin=twin)


def test_hard_activations_keep_the_precision_of_f64():
    model, inputs = mobilenet_v3(full=False)
    assert_trains_like_eager_in_f64(model, **inputs)


@pytest.mark.gpu
@pytest.mark.parametrize("training", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize("make", MODELS)
def test_full_models_match_eager(make, training):
    with torch.device("cuda"):
        model, inputs = make(full=True)
    with torch.set_grad_enabled(training):
        # In f32, rounding flips ReLUs, and eager's own gradients are off by several percent.
        if training and "x" in inputs:
            assert_trains_like_eager_in_f64(model, **inputs)
        else:
            assert_matches_eager(
                model.train(training), bound=1e-3, options=WHOLE, **inputs
            )


def test_gpt2_generates_the_same_tokens():
    from transformers import GPT2LMHeadModel

    model = GPT2LMHeadModel.from_pretrained("openai-community/gpt2").eval()
    prompt = torch.tensor([[464, 3139, 286, 4881, 318]])  # "The capital of France is"
    settings = {"max_new_tokens": 32, "do_sample": False, "pad_token_id": 50256}
    want = model.generate(prompt, **settings)
    # A static cache keeps the sizes, and so the graph, the same for every token.
    model.forward = compiled(model.forward, dynamic=False)
    torch._dynamo.utils.counters.clear()
    got = model.generate(prompt, cache_implementation="static", **settings)
    assert want.shape == (1, 5 + 32)
    assert got.tolist() == want.tolist()
    assert torch._dynamo.utils.counters["aot_autograd"]["ok"] > 0


def small_resnet(device):
    model = resnet.ResNet(resnet.BasicBlock, [1, 1, 1, 1], 10)
    model.layer3 = model.layer4 = torch.nn.Identity()
    model.fc = torch.nn.Linear(128, 10)
    labels = torch.randint(10, (8, 32))
    pictures = torch.randn(10, 3, 16, 16)[labels] + 4 * torch.randn(8, 32, 3, 16, 16)
    return model.to(device), pictures.to(device), labels.to(device)


class SmallGpt(torch.nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.words = torch.nn.Embedding(64, 64)
        self.places = torch.nn.Parameter(torch.randn(32, 64))
        self.layers = torch.nn.ModuleList(
            torch.nn.TransformerEncoderLayer(
                64, 2, 128, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(layers)
        )
        self.head = torch.nn.Linear(64, 64)

    def forward(self, ids):
        x = self.words(ids) + self.places
        future = torch.full((32, 32), -torch.inf, device=x.device).triu(1)
        for layer in self.layers:
            x = layer(x, future, is_causal=True)
        return self.head(x).transpose(1, 2)


def small_gpt(device):
    text = torch.randint(1, 4, (8, 16, 33)).cumsum(-1).remainder(64).to(device)
    model = SmallGpt(layers=1 if device == "cpu" else 4)
    return model.to(device), text[..., :-1].contiguous(), text[..., 1:].contiguous()


def loss_curve(call, model, inputs, labels, steps, narrow):
    optimizer = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9)
    losses = []
    for i in range(steps):
        batch = i % len(inputs)
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=narrow):
            loss = F.cross_entropy(call(inputs[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


@pytest.mark.parametrize(
    ("device", "steps", "narrow", "bound"),
    [
        ("cpu", 12, False, 1e-3),
        pytest.param("cuda", 100, True, 0.03, marks=pytest.mark.gpu),
    ],
)
@pytest.mark.parametrize("make", [small_resnet, small_gpt])
def test_training_follows_the_loss_curve(make, device, steps, narrow, bound):
    model, *data = make(device)
    twin = copy.deepcopy(model)
    got = loss_curve(compiled(model, tuning="default"), model, *data, steps, narrow)
    want = loss_curve(twin, twin, *data, steps, narrow)
    assert want[-1] < (0.5 if narrow else 0.95) * want[0]
    assert (got - want).abs().max() < bound * want[0]
