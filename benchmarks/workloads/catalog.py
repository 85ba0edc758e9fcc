"""Every workload, by the family whose table has it. Those that take longest come first."""

from collections.abc import Callable, Mapping

from benchmarks.harness.workload import Model, NewShapes, Workload
from benchmarks.workloads import (
    architectures,
    attention,
    compiled,
    convolutions,
    flex,
    fusions,
    gradients,
    language_models,
    layers,
    masked_attention,
    networks,
    norms,
    products,
    random_attention,
    random_ops,
    random_products,
    sequences,
    served_models,
    serving,
    vision_models,
)

Group = Mapping[str, Model | NewShapes | Callable[[], Workload]]

# It has no table, and runs only when its workloads are named.
SWEEP = "Sweep"
FAMILIES: dict[str, list[Group]] = {
    "Training steps": [vision_models.TRAINING, language_models.TRAINING],
    "More architectures": [architectures.TRAINING],
    "Inference": [language_models.INFERENCE, vision_models.INFERENCE],
    "More inference": [served_models.DECODING, served_models.INFERENCE],
    "Changing lengths": [language_models.NEW_SHAPES],
    "Networks in a CUDA graph": [
        networks.WORKLOADS,
        gradients.WORKLOADS,
        compiled.WORKLOADS,
        sequences.WORKLOADS,
    ],
    "Attention with dropout, masks or biases": [
        masked_attention.WORKLOADS,
        flex.WORKLOADS,
    ],
    "Random attention": [random_attention.WORKLOADS],
    "Plain attention": [
        attention.WORKLOADS,
        masked_attention.WIDE_HEADS,
        serving.WORKLOADS,
    ],
    "Products": [products.WORKLOADS],
    "Depthwise and grouped convolutions": [convolutions.WORKLOADS],
    "Random products and convolutions": [random_products.WORKLOADS],
    "Layer, RMS and batch norms": [norms.WORKLOADS],
    "Other memory-bound work": [layers.WORKLOADS, fusions.WORKLOADS],
    SWEEP: [random_ops.WORKLOADS],
}
_GROUPS = [(family, group) for family, groups in FAMILIES.items() for group in groups]
WORKLOADS = {name: x for _, group in _GROUPS for name, x in group.items()}
FAMILY_OF = {name: family for family, group in _GROUPS for name in group}

# A job of these may take LARGE_BYTES of the GPU's memory.
LARGE = {
    *vision_models.TRAINING,
    *language_models.TRAINING,
    *architectures.TRAINING,
    *served_models.DECODING,
    *(name for name in served_models.INFERENCE if not name.endswith("_b1")),
    *gradients.WORKLOADS,
    *(name for name in compiled.WORKLOADS if name.endswith("_training")),
    "cross_entropy_50257",
    "head_and_loss",
    "matmul_odd_sizes",
}
LARGE_BYTES = 17 << 30
# These count as so many. An 8B model is built in f32, beside its copy in bf16.
SHARES = dict.fromkeys(LARGE, 1) | dict.fromkeys(served_models.DECODING_8B, 3)

# These also run on the CPU, shrunken.
SHRINKABLE = [
    *vision_models.TRAINING,
    *vision_models.INFERENCE,
    *language_models.TRAINING,
    *language_models.INFERENCE,
    *language_models.NEW_SHAPES,
    *masked_attention.WORKLOADS,
    *masked_attention.WIDE_HEADS,
    *flex.WORKLOADS,
    *random_attention.WORKLOADS,
    *products.WORKLOADS,
    *random_products.WORKLOADS,
    *random_ops.WORKLOADS,
    *convolutions.WORKLOADS,
    *layers.WORKLOADS,
]
