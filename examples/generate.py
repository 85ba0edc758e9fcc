"""Prints an example graph: generate.py resnet50 --batch 128 --type bf16."""

import argparse
from collections.abc import Callable, Sequence


class Writer:
    """Collects the lines of a graph whose tensors have one element type."""

    def __init__(self, title: str, dtype: str) -> None:
        self.dtype = dtype
        self.lines = [f"# {title}", "# Written by generate.py."]

    def line(self, text: str = "") -> None:
        self.lines.append(text)

    def weight(self, name: str, dims: Sequence[int], dtype: str | None = None) -> str:
        self.line(f"weight {name}: {dtype or self.dtype}{listed(dims)}")
        return name

    def let(self, name: str, call: str) -> str:
        self.line(f"{name} = {call}")
        return name

    def text(self) -> str:
        return "\n".join(self.lines) + "\n"


def listed(numbers: Sequence[int]) -> str:
    return "[" + ",".join(map(str, numbers)) + "]"


def linear(w: Writer, name: str, x: str, inputs: int, outputs: int) -> str:
    """A product with a weight in PyTorch's [outputs, inputs] order."""
    weight = w.weight(f"{name}.weight", [outputs, inputs])
    return f"matmul({x}, transpose({weight}, order=[1,0]))"


def split_heads(x: str, batch: int, length: int, heads: int, size: int) -> str:
    dims = listed([batch, length, heads, size])
    return f"transpose(reshape({x}, dims={dims}), order=[0,2,1,3])"


def join_heads(x: str, batch: int, length: int) -> str:
    return f"reshape(transpose({x}, order=[0,2,1,3]), dims=[{batch},{length},-1])"


def conv_bn(
    w: Writer, conv: str, bn: str, x: str, filters: Sequence[int], stride: int = 1
) -> str:
    """`filters` is (outputs, inputs, size)."""
    outputs, inputs, size = filters
    weight = w.weight(f"{conv}.weight", [outputs, inputs, size, size])
    parts = ("weight", "bias", "running_mean", "running_var")
    norm = ", ".join(w.weight(f"{bn}.{part}", [outputs], "f32") for part in parts)
    w.let(conv, f"conv({x}, {weight}, stride={stride}, padding={size // 2})")
    return w.let(bn, f"batch_norm_inference({conv}, {norm})")


def residual_block(
    w: Writer, name: str, x: str, filters: Sequence[Sequence[int]], stride: int
) -> str:
    """The first 3x3 convolution takes the stride."""
    w.line()
    y = x
    strided = [size for _, _, size in filters].index(3)
    for i, shape in enumerate(filters):
        step = stride if i == strided else 1
        source = f"relu({y})" if i > 0 else y
        y = conv_bn(w, f"{name}.conv{i + 1}", f"{name}.bn{i + 1}", source, shape, step)
    inputs, outputs = filters[0][1], filters[-1][0]
    if stride != 1 or inputs != outputs:
        down = f"{name}.downsample"
        x = conv_bn(w, f"{down}.0", f"{down}.1", x, (outputs, inputs, 1), stride)
    return w.let(name, f"relu(add({y}, {x}))")


def resnet(depth: int, batch: int, dtype: str, channels_last: bool = False) -> str:
    w = Writer(
        f"ResNet-{depth}, with the weights of timm/resnet{depth}.a1_in1k.", dtype
    )
    strides = " strides[150528,1,672,3]" if channels_last else ""
    w.line(f"input image: {dtype}[{batch},3,224,224]{strides}")
    x = conv_bn(w, "conv1", "bn1", "image", (64, 3, 7), stride=2)
    x = w.let("maxpool", f"max_pool(relu({x}), window=3, stride=2, padding=1)")
    channels = 64
    for stage, blocks in enumerate((2, 2, 2, 2) if depth == 18 else (3, 4, 6, 3)):
        width = 64 << stage
        for block in range(blocks):
            filters = (
                [(width, channels, 3), (width, width, 3)]
                if depth == 18
                else [(width, channels, 1), (width, width, 3), (4 * width, width, 1)]
            )
            stride = 2 if stage > 0 and block == 0 else 1
            x = residual_block(w, f"layer{stage + 1}.{block}", x, filters, stride)
            channels = filters[-1][0]
    w.line()
    x = w.let("features", f"reduce_mean({x}, axes=[2,3])")
    product = linear(w, "fc", x, channels, 1000)
    w.let("logits", f"add({product}, {w.weight('fc.bias', [1000])})")
    w.line("output logits")
    return w.text()


def gpt2(batch: int, dtype: str, length: int = 16) -> str:
    w = Writer("GPT-2, with the weights of openai-community/gpt2.", dtype)
    width, heads = 768, 12

    def norm(name: str, x: str) -> str:
        scale, bias = (w.weight(f"{name}.{p}", [width]) for p in ("weight", "bias"))
        return w.let(name, f"layer_norm({x}, {scale}, {bias})")

    def dense(name: str, x: str, inputs: int, outputs: int) -> str:
        weight = w.weight(f"{name}.weight", [inputs, outputs])
        bias = w.weight(f"{name}.bias", [outputs])
        return w.let(name, f"add(matmul({x}, {weight}), {bias})")

    w.line(f"input tokens: i32[{batch},{length}]")
    words = w.weight("wte.weight", [50257, width])
    places = f"slice({w.weight('wpe.weight', [1024, width])}, end=[{length},{width}])"
    x = w.let("embedding", f"add(gather({words}, tokens), {places})")
    for layer in range(12):
        h = f"h.{layer}"
        w.line()
        qkv = dense(f"{h}.attn.c_attn", norm(f"{h}.ln_1", x), width, 3 * width)
        packed = w.let(f"{h}.heads", split_heads(qkv, batch, length, 3 * heads, 64))
        for i, part in enumerate("qkv"):
            start = listed([0, i * heads, 0, 0])
            end = listed([batch, (i + 1) * heads, length, 64])
            w.let(f"{h}.{part}", f"slice({packed}, start={start}, end={end})")
        o = w.let(f"{h}.attn", f"attention({h}.q, {h}.k, {h}.v, causal=true)")
        o = dense(f"{h}.attn.c_proj", join_heads(o, batch, length), width, width)
        x = w.let(f"{h}.attended", f"add({x}, {o})")
        y = dense(f"{h}.mlp.c_fc", norm(f"{h}.ln_2", x), width, 4 * width)
        y = dense(f"{h}.mlp.c_proj", f"gelu_approx_tanh({y})", 4 * width, width)
        x = w.let(h, f"add({x}, {y})")
    w.line()
    w.let("logits", f"matmul({norm('ln_f', x)}, transpose({words}, order=[1,0]))")
    w.line("output logits")
    return w.text()


def llama_block(batch: int, dtype: str, length: int = 4096) -> str:
    w = Writer("A decoder block of Llama 3 8B.", dtype)
    width, hidden, size = 4096, 14336, 128

    def norm(name: str, x: str) -> str:
        return w.let(name, f"rms_norm({x}, {w.weight(f'{name}.weight', [width])})")

    def heads(name: str, x: str, count: int, rotary: bool = True) -> str:
        product = linear(w, f"self_attn.{name}_proj", x, width, count * size)
        x = w.let(name, split_heads(product, batch, length, count, size))
        if not rotary:
            return x
        low = f"slice({x}, end={listed([batch, count, length, size // 2])})"
        high = f"slice({x}, start=[0,0,0,{size // 2}])"
        turned = w.let(f"{x}.turned", f"concatenate(neg({high}), {low}, axis=-1)")
        return w.let(f"{x}.rotated", f"add(mul({x}, cos), mul({turned}, sin))")

    w.line(f"input x: {dtype}[{batch},{length},{width}]")
    w.line(f"input cos: {dtype}[{length},{size}]")
    w.line(f"input sin: {dtype}[{length},{size}]")
    w.line()
    h = norm("input_layernorm", "x")
    q, k, v = heads("q", h, 32), heads("k", h, 8), heads("v", h, 8, rotary=False)
    o = join_heads(w.let("o", f"attention({q}, {k}, {v}, causal=true)"), batch, length)
    x = w.let("attended", f"add(x, {linear(w, 'self_attn.o_proj', o, width, width)})")
    w.line()
    h = norm("post_attention_layernorm", x)
    gate = w.let("gate", linear(w, "mlp.gate_proj", h, width, hidden))
    up = w.let("up", linear(w, "mlp.up_proj", h, width, hidden))
    h = w.let("gated", f"mul(swish({gate}), {up})")
    w.let("y", f"add({x}, {linear(w, 'mlp.down_proj', h, hidden, width)})")
    w.line("output y")
    return w.text()


# Each with the batch and type of its committed file.
MODELS: dict[str, tuple[Callable[[int, str], str], int, str]] = {
    "resnet18": (lambda batch, dtype: resnet(18, batch, dtype), 1, "f32"),
    "resnet50": (lambda batch, dtype: resnet(50, batch, dtype), 1, "f32"),
    "gpt2": (gpt2, 1, "f32"),
    "llama_block": (llama_block, 2, "bf16"),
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
