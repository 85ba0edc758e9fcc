"""Prints an example graph: python -m examples.generate resnet50 --batch 128."""

import argparse
from collections.abc import Callable

from examples.gpt2 import gpt2
from examples.llama import llama_block, llama_gradients
from examples.resnet import resnet
from examples.training import resnet50_train

# Each with the batch and type of its committed file.
MODELS: dict[str, tuple[Callable[[int, str], str], int, str]] = {
    "resnet18": (lambda batch, dtype: resnet(18, batch, dtype), 1, "f32"),
    "resnet50": (lambda batch, dtype: resnet(50, batch, dtype), 1, "f32"),
    "resnet50_train": (resnet50_train, 8, "f32"),
    "gpt2": (gpt2, 1, "f32"),
    "llama_block": (llama_block, 2, "bf16"),
    "llama_gradients": (llama_gradients, 2, "bf16"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--type", choices=["f64", "f32", "f16", "bf16"])
    flags = parser.parse_args()
    write, batch, dtype = MODELS[flags.model]
    batch = batch if flags.batch is None else flags.batch
    print(write(batch, flags.type or dtype), end="")


if __name__ == "__main__":
    main()
