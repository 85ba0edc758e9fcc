"""An LSTM, beside PyTorch's."""

import copy
import functools
from collections.abc import Callable

import torch

from benchmarks.harness.workload import Workload, normal


def run(
    lstm: torch.nn.LSTM, x: torch.Tensor, dy: torch.Tensor | None
) -> tuple[torch.Tensor, ...]:
    if dy is None:
        return (lstm(x)[0],)
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        y = lstm(x)[0]
        dx, *_, last = torch.autograd.grad(y, (x, *lstm.parameters()), dy)
        return y.detach(), dx, last


def lstm(training: bool) -> Workload:
    model = torch.nn.LSTM(1024, 1024, 2).to("cuda", torch.half).train(training)
    model.flatten_parameters()
    wide = copy.deepcopy(model).float()
    x, dy = (normal(128, 64, 1024).half() for _ in range(2))
    matrices_first = sorted(model.parameters(), key=lambda p: -p.dim())
    params = torch.cat([p.flatten() for p in matrices_first])
    graph = f"""
        input x: f16[128,64,1024]
        input p: f16[{len(params)}]
        output y = rnn(x, p, hidden=1024, layers=2)"""
    if training:
        graph += f"""
            input dy: f16[128,64,1024]
            dx, dp = rnn_backward(dy, x, p, hidden=1024, layers=2)
            output dx
            output dp
            output last = slice(dp, start=[{len(params) - 4096}])"""
    expected = run(wide, x.float(), dy.float() if training else None)
    return Workload(
        graph=graph,
        inputs={"x": x, "p": params, "dy": dy, "dp": torch.empty_like(params)},
        expected=dict(zip(("y", "dx", "last"), expected, strict=False)),
        peers={"PyTorch": functools.partial(run, model, x, dy if training else None)},
        dtype=torch.half,
    )


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "lstm": lambda: lstm(False),
    "lstm_training": lambda: lstm(True),
}
