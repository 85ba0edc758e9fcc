"""ResNets for inference."""

from collections.abc import Sequence

from examples.writer import Writer, channels_last

BATCH_NORM_PARTS = ("weight", "bias", "running_mean", "running_var")


def conv_bn(
    w: Writer, conv: str, bn: str, x: str, filters: Sequence[int], stride: int = 1
) -> str:
    """`filters` is (outputs, inputs, size)."""
    outputs, inputs, size = filters
    weight = w.weight(f"{conv}.weight", [outputs, inputs, size, size])
    norm = ", ".join(
        w.weight(f"{bn}.{part}", [outputs], "f32") for part in BATCH_NORM_PARTS
    )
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


def resnet(depth: int, batch: int, dtype: str, nhwc: bool = False) -> str:
    w = Writer(
        f"ResNet-{depth}, with the weights of timm/resnet{depth}.a1_in1k.", dtype
    )
    strides = channels_last([batch, 3, 224, 224]) if nhwc else ""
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
    weight = w.weight("fc.weight", [1000, channels])
    product = f"matmul({x}, transpose({weight}, order=[1,0]))"
    w.let("logits", f"add({product}, {w.weight('fc.bias', [1000])})")
    w.line("output logits")
    return w.text()
