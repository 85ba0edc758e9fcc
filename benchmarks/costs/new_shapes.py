"""Seconds that a new length takes to compile, with and without `dynamic_shapes`."""

import statistics
import time

import sednn

GRAPHS = {
    "matmul": "input x: bf16[{n},512]\ninput w: bf16[512,512]\noutput y = matmul(x, w, type=f32)",
    "softmax": "input x: bf16[{n},1024]\noutput y = softmax(x)",
}


def main() -> None:
    device = sednn.open_device("cuda")
    for name, graph in GRAPHS.items():
        for dynamic in (False, True):
            seconds = []
            for length in range(256, 1024, 128):
                began = time.monotonic()
                sednn.compile(
                    graph.format(n=length),
                    device,
                    tuning="off",
                    dynamic_shapes=dynamic,
                    cache_directory="",
                )
                seconds.append(time.monotonic() - began)
            print(
                f"{name:10} dynamic_shapes={dynamic!s:5} first {seconds[0]:.3f} s, then {statistics.median(seconds[1:]):.4f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
