"""How compile time without tuning grows from 1,000 nodes to 10,000."""

import argparse
import statistics

from benchmarks.harness import command, figures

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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="*", default=["auto"])
    for device in parser.parse_args().devices:
        for name, layer in LAYERS.items():
            graphs = [model(layer, nodes) for nodes in (1000, 10_000)]
            # Interleaved, since a machine's speed drifts.
            rounds = [[microseconds(g, device) for g in graphs] for _ in range(ROUNDS)]
            small, large = (
                figures.duration(statistics.median(times))
                for times in zip(*rounds, strict=True)
            )
            print(f"{name} for {device}: {small}, then {large}", flush=True)


if __name__ == "__main__":
    main()
