"""A decoder block of Llama, forward and backward."""

import dataclasses

from examples.writer import Writer, join_heads, listed, split_heads


@dataclasses.dataclass(frozen=True)
class Sizes:
    """By default, those of Llama 3 8B."""

    length: int = 4096
    heads: int = 32
    key_heads: int = 8
    head_size: int = 128
    hidden: int = 14336


class Block:
    """Writes the forward pass, and then, for a block that trains, the backward."""

    def __init__(self, w: Writer, batch: int, sizes: Sizes, trains: bool) -> None:
        self.w, self.batch, self.sizes, self.trains = w, batch, sizes, trains
        self.width = sizes.heads * sizes.head_size
        self.tokens = f"{w.dtype}{listed([batch, sizes.length, self.width])}"
        self.heads = {"q": sizes.heads, "k": sizes.key_heads, "v": sizes.key_heads}

    def parameter(self, layer: str, *dims: int) -> str:
        role = "input" if self.trains else "weight"
        self.w.line(f"{role} {layer}.weight: {self.w.dtype}{listed(dims)}")
        return f"{layer}.weight"

    def keep(self, name: str, for_backward: str, call: str) -> str:
        self.w.let(f"{name}, {name}.{for_backward}" if self.trains else name, call)
        return name

    def norm(self, name: str, x: str) -> str:
        scale = self.parameter(name, self.width)
        return self.keep(name, "inv_std", f"rms_norm({x}, {scale})")

    def norm_backward(self, name: str, x: str, dy: str) -> str:
        call = f"rms_norm_backward({dy}, {x}, {name}.weight, {name}.inv_std)"
        self.w.let(f"{name}.dx, {name}.weight.grad", call)
        self.w.line(f"output {name}.weight.grad")
        return f"{name}.dx"

    def project(self, name: str, x: str, inputs: int, outputs: int) -> str:
        weight = self.parameter(f"{name}_proj", outputs, inputs)
        return f"matmul({x}, transpose({weight}, order=[1,0]))"

    def project_backward(self, name: str, x: str, dy: str) -> str:
        rows = f"dims=[{self.batch * self.sizes.length},-1]"
        columns = f"transpose(reshape({dy}, {rows}), order=[1,0])"
        product = f"matmul({columns}, reshape({x}, {rows}))"
        self.w.line(f"output {name}_proj.weight.grad = {product}")
        return f"matmul({dy}, {name}_proj.weight)"

    def turned(self, name: str, x: str) -> str:
        """A quarter turn of each pair of features, which are half a head apart."""
        half = self.sizes.head_size // 2
        end = listed([self.batch, self.heads[name], self.sizes.length, half])
        low, high = f"slice({x}, end={end})", f"slice({x}, start=[0,0,0,{half}])"
        return self.w.let(f"{x}.turned", f"concatenate(neg({high}), {low}, axis=-1)")

    def forward(self) -> None:
        w, batch, width = self.w, self.batch, self.width
        length, size, hidden = (
            self.sizes.length,
            self.sizes.head_size,
            self.sizes.hidden,
        )
        w.line(f"input x: {self.tokens}")
        w.line(f"input cos: {w.dtype}[{length},{size}]")
        w.line(f"input sin: {w.dtype}[{length},{size}]")
        w.line()
        h = self.norm("input_layernorm", "x")
        for x, count in self.heads.items():
            product = self.project(f"self_attn.{x}", h, width, count * size)
            w.let(x, split_heads(product, batch, length, count, size))
            if x != "v":
                turned = self.turned(x, x)
                w.let(f"{x}.rotated", f"add(mul({x}, cos), mul({turned}, sin))")
        o = self.keep("o", "lse", "attention(q.rotated, k.rotated, v, causal=true)")
        o = self.project("self_attn.o", join_heads(o, batch, length), width, width)
        x = w.let("attended", f"add(x, {o})")
        w.line()
        h = self.norm("post_attention_layernorm", x)
        for name in ("gate", "up"):
            w.let(name, self.project(f"mlp.{name}", h, width, hidden))
        h = w.let("gated", "mul(swish(gate), up)")
        w.let("y", f"add({x}, {self.project('mlp.down', h, hidden, width)})")
        w.line("output y")

    def backward(self) -> None:
        w, batch, length = self.w, self.batch, self.sizes.length
        w.line()
        w.line(f"input y.grad: {self.tokens}")
        w.let("gated.grad", self.project_backward("mlp.down", "gated", "y.grad"))
        w.let("gate.grad", "swish_backward(mul(gated.grad, up), gate)")
        w.let("up.grad", "mul(gated.grad, swish(gate))")
        h = "post_attention_layernorm"
        gate, up = (
            self.project_backward(f"mlp.{x}", h, f"{x}.grad") for x in ("gate", "up")
        )
        dx = self.norm_backward(h, "attended", w.let(f"{h}.grad", f"add({gate}, {up})"))
        dy = w.let("attended.grad", f"add(y.grad, {dx})")
        w.line()
        do = self.project_backward("self_attn.o", join_heads("o", batch, length), dy)
        do = split_heads(do, batch, length, self.sizes.heads, self.sizes.head_size)
        w.let("o.grad", do)
        w.let(
            "q.rotated.grad, k.rotated.grad, v.grad",
            "attention_backward(o.grad, q.rotated, k.rotated, v, o, o.lse, causal=true)",
        )
        for x in "qk":
            across = w.let(f"{x}.across", f"mul({x}.rotated.grad, sin)")
            back = f"sub(mul({x}.rotated.grad, cos), {self.turned(x, across)})"
            w.let(f"{x}.grad", back)
        h = "input_layernorm"
        q, k, v = (
            self.project_backward(
                f"self_attn.{x}", h, join_heads(f"{x}.grad", batch, length)
            )
            for x in "qkv"
        )
        dx = self.norm_backward(h, "x", w.let(f"{h}.grad", f"add(add({q}, {k}), {v})"))
        w.line(f"output x.grad = add({dy}, {dx})")


LLAMA_3_8B = Sizes()


def llama_block(batch: int, dtype: str, sizes: Sizes = LLAMA_3_8B) -> str:
    w = Writer("A decoder block of Llama 3 8B.", dtype)
    Block(w, batch, sizes, trains=False).forward()
    return w.text()


def llama_gradients(batch: int, dtype: str, sizes: Sizes = LLAMA_3_8B) -> str:
    w = Writer("A decoder block of Llama 3 8B, and its gradients.", dtype)
    block = Block(w, batch, sizes, trains=True)
    block.forward()
    block.backward()
    return w.text()
