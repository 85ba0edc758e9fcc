"""GPT-2."""

from examples.writer import Writer, join_heads, listed, split_heads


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
