"""GPT-2, and a block of Llama."""

from examples.writer import Writer, linear, listed


def split_heads(x: str, batch: int, length: int, heads: int, size: int) -> str:
    dims = listed([batch, length, heads, size])
    return f"transpose(reshape({x}, dims={dims}), order=[0,2,1,3])"


def join_heads(x: str, batch: int, length: int) -> str:
    return f"reshape(transpose({x}, order=[0,2,1,3]), dims=[{batch},{length},-1])"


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
