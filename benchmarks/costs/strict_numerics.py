"""What strict numerics cost, on the graphs that they change."""

from benchmarks.harness.command import report

KEYS = "input k: bf16[{0}]\ninput v: bf16[{0}]\n"
PADDED = "input q: bf16[8,32,2048,128]\n" + KEYS.format("8,8,2048,128")
LENGTHS = "causal=true, q_lengths=1900, kv_lengths=1900"
IMAGE = "bf16[128,128,28,28] strides[100352,1,3584,128]"

GRAPHS = {
    "Attention with lengths": f"{PADDED}output o = attention(q, k, v, {LENGTHS})",
    "Its backward": f"""{PADDED}
        input do: bf16[8,32,2048,128]
        input o: bf16[8,32,2048,128]
        input lse: f32[8,32,2048]
        dq, dk, dv = attention_backward(do, q, k, v, o, lse, {LENGTHS})
        output dq
        output dk
        output dv""",
    "512 queries on a paged cache": f"""{KEYS.format("1024,8,64,128")}
        input q: bf16[8,32,512,128]
        input pages: i32[8,128]
        output o = attention(q, k, v, k_pages=pages, v_pages=pages, kv_lengths=8000)""",
    "FP8 product with an amax": """
        input a: f8e4m3[1,8192,4096]
        input b: f8e4m3[1,4096,4096] strides[16777216,1,4096]
        input da: f32[]
        input db: f32[]
        input scale: f32[]
        v = mul(mul(matmul(a, b), da), db)
        output y = convert(mul(v, scale), to=f8e4m3)
        output amax = reduce_amax(v, axes=[0,1,2])""",
    "Convolution's gradient through a ReLU": f"""
        input dy: {IMAGE}
        input x: {IMAGE}
        weight w: bf16[128,128,3,3]
        d = conv_dgrad(dy, w, input=[128,128,28,28], padding=1)
        output dx = relu_backward(d, x) strides[100352,1,3584,128]""",
    "Convolution in groups of 4 channels": f"""
        input x: {IMAGE}
        weight w: bf16[128,4,3,3]
        output y = conv(x, w, padding=1, groups=32) strides[100352,1,3584,128]""",
    "Its gradient": f"""
        input dy: {IMAGE}
        weight w: bf16[128,4,3,3]
        dx = conv_dgrad(dy, w, input=[128,128,28,28], padding=1, groups=32)
        output dx strides[100352,1,3584,128]""",
    "Gradient of a depthwise convolution": f"""
        input dy: {IMAGE}
        weight w: bf16[128,1,7,7]
        dx = conv_dgrad(dy, w, input=[128,128,28,28], padding=3, groups=128)
        output dx strides[100352,1,3584,128]""",
    "Gradient of a convolution of stride 2": f"""
        input dy: {IMAGE}
        weight w: bf16[128,128,3,3]
        dx = conv_dgrad(dy, w, input=[128,128,56,56], stride=2, padding=1)
        output dx strides[401408,1,7168,128]""",
}


def main() -> None:
    print("| Graph | Strict | Not strict |\n|---|---|---|")
    for name, graph in GRAPHS.items():
        times = (
            report("run", graph, "--device=cuda", "--cache", "", flag)
            for flag in ("--strict-numerics", "--no-strict-numerics")
        )
        cells = (f"{run['replay_microseconds']:,.0f}" for run in times)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
