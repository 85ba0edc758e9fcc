"""A whole training step of ResNet-50, or its gradients alone."""

from collections.abc import Callable, Sequence

from examples.resnet import BATCH_NORM_PARTS
from examples.writer import Writer, channels_last, listed

LEARNING_RATE = 0.01

# Writes a layer's backward pass, from the gradient in its result to that in its input.
Backward = Callable[[str], str]


class Trainer:
    """Writes layers that each return their result and their backward pass."""

    def __init__(self, w: Writer, batch: int, descends: bool) -> None:
        self.w = w
        self.batch = batch
        self.descends = descends
        self.strides: dict[str, str] = {}
        self.wide = "f64" if w.dtype == "f64" else "f32"  # Of all that is trained.

    def parameter(self, name: str, dims: Sequence[int]) -> str:
        strides = self.strides[name] = channels_last(dims) if len(dims) == 4 else ""
        self.w.line(f"input {name}: {self.wide}{listed(dims)}{strides}")
        return name

    def narrowed(self, x: str) -> str:
        if self.w.dtype == self.wide:
            return x
        return self.w.let(f"{x}.narrow", f"convert({x}, to={self.w.dtype})")

    def widened(self, x: str) -> str:
        return x if self.w.dtype == self.wide else f"convert({x}, to={self.wide})"

    def finish(self, name: str, gradient: str) -> None:
        """Steps a parameter against its gradient, or gives that as an output."""
        if self.descends:
            step = f"sub({name}, mul({gradient}, {LEARNING_RATE}))"
            self.w.line(f"output {name} = {step} aliases {name}")
        else:
            self.w.line(f"output {name}.grad = {gradient}{self.strides[name]}")

    def conv_bn(
        self, conv: str, bn: str, x: str, size: int, filters: Sequence[int], stride: int
    ) -> tuple[str, Backward]:
        """x is `size` pixels square, and `filters` is (outputs, inputs, taps)."""
        w = self.w
        outputs, inputs, taps = filters
        dims = [outputs, inputs, taps, taps]
        weight = self.narrowed(self.parameter(f"{conv}.weight", dims))
        scale, bias, mean, variance = (
            self.parameter(f"{bn}.{part}", [outputs]) for part in BATCH_NORM_PARTS
        )
        motion = f"stride={stride}, padding={taps // 2}"
        w.let(conv, f"conv({x}, {weight}, {motion})")
        w.let(
            f"{bn}, {bn}.mean, {bn}.inv_std, {mean}.next, {variance}.next",
            f"batch_norm({conv}, {scale}, {bias}, "
            f"running_mean={mean}, running_variance={variance})",
        )
        for name in (mean, variance):
            w.line(f"output {name} = {name}.next aliases {name}")

        def backward(dy: str) -> str:
            w.let(
                f"{conv}.grad, {scale}.grad, {bias}.grad",
                f"batch_norm_backward({dy}, {conv}, {scale}, {bn}.mean, {bn}.inv_std)",
            )
            self.finish(scale, f"{scale}.grad")
            self.finish(bias, f"{bias}.grad")
            dw = f"conv_wgrad({x}, {conv}.grad, filter={listed(dims)}, {motion})"
            self.finish(
                f"{conv}.weight", self.widened(w.let(f"{conv}.weight.grad", dw))
            )
            image = listed([self.batch, inputs, size, size])
            return f"conv_dgrad({conv}.grad, {weight}, input={image}, {motion})"

        return bn, backward

    def relu(self, name: str, x: str) -> tuple[str, Backward]:
        """Keeps one bit per element for the backward pass."""
        y = self.w.let(name, f"relu({x})")
        mask = self.w.let(f"{y}.mask", f"convert(cmp_gt({y}, 0), to=b1)")
        return y, lambda dy: self.w.let(f"{y}.grad", f"select({mask}, {dy}, 0)")

    def bottleneck(
        self, name: str, x: str, size: int, inputs: int, width: int, stride: int
    ) -> tuple[str, Backward]:
        self.w.line()
        shortcut: tuple[str, Backward] = (x, lambda dy: dy)
        if inputs != 4 * width:
            down = f"{name}.downsample"
            filters = (4 * width, inputs, 1)
            shortcut = self.conv_bn(f"{down}.0", f"{down}.1", x, size, filters, stride)
        passes: list[Backward] = []
        layers = [(width, inputs, 1), (width, width, 3), (4 * width, width, 1)]
        for i, filters in enumerate(layers, 1):
            step = stride if i == 2 else 1
            x, conv = self.conv_bn(
                f"{name}.conv{i}", f"{name}.bn{i}", x, size, filters, step
            )
            x, relu = self.relu(
                f"{name}.relu{i}", x if i < 3 else f"add({x}, {shortcut[0]})"
            )
            passes += [conv, relu]
            size //= step

        def backward(dy: str) -> str:
            self.w.line()
            dy = dz = passes.pop()(dy)
            while passes:
                dy = passes.pop()(dy)
            dy = self.w.let(f"{name}.branch.grad", dy)
            return self.w.let(f"{name}.grad", f"add({dy}, {shortcut[1](dz)})")

        return x, backward

    def classifier(self, x: str, size: int) -> str:
        """Writes the mean cross-entropy, and returns its gradient in x."""
        w, batch = self.w, self.batch
        w.line()
        weight = self.parameter("fc.weight", [1000, 2048])
        bias = self.parameter("fc.bias", [1000])
        w.let("features", self.widened(f"reduce_mean({x}, axes=[2,3])"))
        w.let(
            "logits", f"add(matmul(features, transpose({weight}, order=[1,0])), {bias})"
        )
        w.let("p", "softmax(logits)")
        w.let("hit", f"cmp_eq(iota(dims=[1000]), reshape(labels, dims=[{batch},1]))")
        w.let("top", "reduce_max(logits, axes=[1], keep_dims=true)")
        w.let("shifted", "sub(logits, top)")
        w.let("all", "log(reduce_sum(exp(shifted), axes=[1]))")
        w.let("right", "reduce_sum(select(hit, shifted, 0), axes=[1])")
        w.line("output loss = reduce_mean(sub(all, right), axes=[0])")
        dy = w.let("logits.grad", f"div(select(hit, sub(p, 1), p), {batch})")
        self.finish(weight, f"matmul(transpose({dy}, order=[1,0]), features)")
        self.finish(bias, f"reduce_sum({dy}, axes=[0])")
        dy = self.narrowed(
            w.let("features.grad", f"div(matmul({dy}, {weight}), {size * size})")
        )
        return f"reshape({dy}, dims=[{batch},2048,1,1])"


def _resnet50(w: Writer, batch: int, size: int, descends: bool) -> str:
    t = Trainer(w, batch, descends)
    dims = [batch, 3, size, size]
    w.line(f"input image: {w.dtype}{listed(dims)}{channels_last(dims)}")
    w.line(f"input labels: i32[{batch}]")
    x, conv = t.conv_bn("conv1", "bn1", "image", size, (64, 3, 7), 2)
    x, relu = t.relu("relu", x)
    window = "window=3, stride=2, padding=1"
    w.let("maxpool, maxpool.indices", f"max_pool({x}, {window})")
    pooled = (
        f"maxpool.indices, input={listed([batch, 64, size // 2, size // 2])}, {window}"
    )
    passes: list[Backward] = [
        conv,
        relu,
        lambda dy: f"max_pool_backward({dy}, {pooled})",
    ]
    x, size, channels = "maxpool", size // 4, 64
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            stride = 2 if stage > 0 and block == 0 else 1
            name = f"layer{stage + 1}.{block}"
            x, backward = t.bottleneck(name, x, size, channels, 64 << stage, stride)
            passes.append(backward)
            size, channels = size // stride, 256 << stage
    dy = t.classifier(x, size)
    while passes:
        dy = passes.pop()(dy)
    return w.text()


def resnet50_train(batch: int, dtype: str, size: int = 224) -> str:
    """`size` is a multiple of 32."""
    title = "A step of SGD on ResNet-50. Parameters and statistics change in place."
    return _resnet50(Writer(title, dtype), batch, size, descends=True)


def resnet50_gradients(batch: int, dtype: str, size: int = 224) -> str:
    title = "The loss of ResNet-50, and its gradients. Statistics change in place."
    return _resnet50(Writer(title, dtype), batch, size, descends=False)
