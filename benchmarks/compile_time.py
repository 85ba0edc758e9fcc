"""How compile time without tuning grows from 1,000 nodes to 10,000.

The peer is ten times the small graph's time, so a ratio of 1 is linear growth.
"""

from benchmarks import command, figures

ROUNDS = 15

# Layer {j} on x{i}, with one node to a line. Lines that make a g go backward.
LAYERS = {
    "pointwise": "a{j} = mul(x{i}, x0)\nx{j} = tanh(a{j})",
    "perceptron": """
        a{j} = matmul(x{i}, w)
        b{j} = add(a{j}, s)
        x{j} = relu(b{j})""",
    "transformer": """
        h{j} = rms_norm(x{i}, s)
        p{j} = matmul(h{j}, w)
        r{j} = reshape(p{j}, dims=[1,64,2,64])
        q{j} = transpose(r{j}, order=[0,2,1,3])
        o{j} = attention(q{j}, q{j}, q{j}, causal=true)
        t{j} = transpose(o{j}, order=[0,2,1,3])
        u{j} = reshape(t{j}, dims=[64,128])
        x{j} = add(x{i}, u{j})""",
    "training": """
        x{j} = matmul(x{i}, w)
        gated{j} = mul(g{j}, x{i})
        g{i} = matmul(gated{j}, w)""",
    "optimizer": """
        input p{j}: bf16[64,128]
        a{j} = mul(p{j}, x0)
        output x{j} = sub(p{j}, a{j}) aliases p{j}""",
}


def model(layer: str, nodes: int) -> str:
    lines = [line.strip() for line in layer.splitlines()]
    depth = nodes // sum(" = " in line for line in lines)
    forward = "\n".join(line for line in lines if not line.startswith("g"))
    backward = "\n".join(line for line in lines if line.startswith("g"))
    return "\n".join(
        [
            "input x0: bf16[64,128]\nweight w: bf16[128,128]\nweight s: bf16[128]",
            *(forward.format(i=i, j=i + 1) for i in range(depth)),
            f"g{depth} = neg(x{depth})",
            *(backward.format(i=i, j=i + 1) for i in reversed(range(depth))),
            f"output g{0 if backward else depth}",
        ]
    )


def microseconds(graph: str, device: str) -> float:
    flags = ["--tune=off", "--cache", "", f"--device={device}"]
    return 1e6 * float(command.report("explain", graph, *flags)["compile_seconds"])


def main() -> None:
    parser = figures.argument_parser(__doc__)
    parser.add_argument("devices", nargs="*", default=["auto"])
    flags = parser.parse_args()
    costs, cpu = figures.Costs(flags.json), figures.cpu_name()
    for device in flags.devices:
        for name, layer in LAYERS.items():
            graphs = [model(layer, nodes) for nodes in (1000, 10_000)]
            # Interleaved, since a machine's speed drifts.
            rounds = [[microseconds(g, device) for g in graphs] for _ in range(ROUNDS)]
            samples = {
                "sednn": [large for _, large in rounds],
                "linear growth": [10 * small for small, _ in rounds],
            }
            costs.add(f"compile_{name}_for_{device}", cpu, samples)


if __name__ == "__main__":
    main()
