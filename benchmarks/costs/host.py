"""ResNet-50 in f32 at batch 1 on the CPU, beside PyTorch on as many threads."""

import copy
import time
from collections.abc import Callable

import torch
import torchvision
from torch.fx.experimental.optimization import fuse

import sednn
from benchmarks.harness import figures
from benchmarks.harness.device import cpu_name
from examples.resnet import resnet

ROUNDS = 30


def main() -> None:
    costs = figures.Costs(figures.argument_parser(__doc__).parse_args().json, "The CPU")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    device = sednn.open_device("cpu")
    torch.set_num_threads(device.core_count)
    model, image = torchvision.models.resnet50().eval(), torch.randn(1, 3, 224, 224)
    nhwc = image.contiguous(memory_format=torch.channels_last)
    folded = fuse(model)
    folded_nhwc = copy.deepcopy(folded).to(memory_format=torch.channels_last)
    frozen = torch.jit.optimize_for_inference(torch.jit.trace(model, image))
    ours = sednn.compile(resnet(50, 1, "f32"), device).bind(model.state_dict())
    runs: dict[str, Callable[[], torch.Tensor]] = {
        "sednn": lambda: ours(image),
        "eager": lambda: folded(image),
        "eager, channels-last": lambda: folded_nhwc(nhwc),
        "frozen for oneDNN": lambda: frozen(image),
    }
    expected = copy.deepcopy(model).double()(image.double())
    for name, run in runs.items():
        if not (error := (run() - expected).norm() / expected.norm()) < 1e-4:
            raise RuntimeError(f"{name} is wrong: relative error {error:.2g}")

    samples: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            time.sleep(0.25)  # OpenMP's threads spin for 0.2 s after their turn.
            run()  # Wakes its threads and warms the caches.
            began = time.perf_counter()
            run()
            samples[name].append((time.perf_counter() - began) * 1e6)
    costs.add("host_resnet50", cpu_name(), samples)


if __name__ == "__main__":
    main()
