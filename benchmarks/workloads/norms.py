"""Layer, RMS and batch norm, beside cudnn-frontend and PyTorch."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F

from benchmarks.harness import frontend
from benchmarks.harness.peers import on_pytorch
from benchmarks.harness.workload import (
    Peer,
    Tensors,
    Workload,
    bytes_of,
    declare,
    normal,
    widened,
)

aten = torch.ops.aten
EPSILON = 1e-5


def images(x: torch.Tensor) -> torch.Tensor:
    """As the frontend takes a matrix, or a row."""
    return x.view(-1, x.shape[-1], 1, 1)


def row_inputs(rows: int, length: int, centered: bool) -> dict[str, torch.Tensor]:
    t = {"x": normal(rows, length), "scale": 1 + normal(length, scale=0.1)}
    return t | ({"bias": normal(length)} if centered else {})


def row_norm_on_frontend(t: Tensors, y: torch.Tensor) -> frontend.Graph:
    peer = frontend.Graph(y.dtype)
    norm = peer.nodes.layernorm if "bias" in t else peer.nodes.rmsnorm
    results = norm(
        frontend.cudnn().norm_forward_phase.TRAINING,
        *(peer.input(images(x)) for x in t.values()),
        epsilon=peer.number(EPSILON),
    )
    peer.output(results[0], images(y))
    for statistic in results[1:]:
        peer.output(statistic, torch.empty(len(y), 1, 1, 1, device="cuda"))
    return peer


def row_norm_graph(t: Tensors) -> str:
    results = ["y", "mean", "inv_std"] if "bias" in t else ["y", "inv_std"]
    call = f"{'layer' if 'bias' in t else 'rms'}_norm({', '.join(t)})"
    outputs = "".join(f"\noutput {name}" for name in results)
    return f"{declare(t)}{', '.join(results)} = {call}{outputs}"


def row_norm(rows: int, length: int, centered: bool) -> Workload:
    def forward(t: Tensors) -> torch.Tensor:
        if centered:
            return F.layer_norm(t["x"], [length], t["scale"], t["bias"], EPSILON)
        return F.rms_norm(t["x"], [length], t["scale"], EPSILON)

    t = row_inputs(rows, length, centered)
    y = torch.empty_like(t["x"])
    statistics = {
        name: torch.empty(rows, device="cuda") for name in ("mean", "inv_std")
    }
    return Workload(
        graph=row_norm_graph(t),
        inputs=t | statistics,
        expected={"y": forward(widened(t))},
        peers=on_pytorch(forward, t),
        frontend=lambda: frontend.peer([row_norm_on_frontend(t, y)], y),
        tuning="off",  # Nothing is compiled.
        least_bytes=bytes_of(y, y),
    )


def row_norm_backward(rows: int, length: int, centered: bool) -> Workload:
    def backward(t: Tensors) -> tuple[torch.Tensor, ...]:
        dy, x, scale, inv_std = t["dy"], t["x"], t["scale"], t["inv_std"]
        if not centered:
            return tuple(
                aten._fused_rms_norm_backward(
                    dy, x, [length], inv_std, scale, [True] * 2
                )
            )
        return tuple(
            aten.native_layer_norm_backward(
                dy, x, [length], t["mean"], inv_std, scale, scale, [True] * 3
            )
        )

    t = {"dy": normal(rows, length)} | row_inputs(rows, length, False)
    x = t["x"].float()
    if centered:
        t["mean"] = x.mean(1, keepdim=True)
        x = x - t["mean"]
    t["inv_std"] = (x.square().mean(1, keepdim=True) + EPSILON).rsqrt()
    expected = dict(zip(("dx", "dscale", "dbias"), backward(widened(t)), strict=False))

    def on_frontend() -> Peer:
        peer = frontend.Graph(torch.bfloat16)
        operands = [peer.input(images(x)) for x in t.values()]
        values = (
            peer.nodes.layernorm_backward(*operands)
            if centered
            else peer.nodes.rmsnorm_backward(*operands, has_dbias=False)
        )
        results = [x.bfloat16().zero_() for x in expected.values()]
        for value, x in zip(values, results, strict=False):
            peer.output(value, images(x))
        return frontend.peer([peer], *results)

    call = f"{'layer' if centered else 'rms'}_norm_backward({', '.join(t)})"
    outputs = "".join(f"\noutput {name}" for name in expected)
    return Workload(
        graph=f"{declare(t)}{', '.join(expected)} = {call}{outputs}",
        inputs=t,
        expected=expected,
        peers=on_pytorch(backward, t),
        frontend=on_frontend,
        tuning="off",
        least_bytes=3 * t["x"].nbytes,
    )


def batch_inputs(channels: int, side: int) -> dict[str, torch.Tensor]:
    x, z = (
        normal(128, side, side, channels).half().permute(0, 3, 1, 2) for _ in range(2)
    )
    scale, bias = torch.rand(2, channels, device="cuda") + 0.5
    return {"x": x, "z": z, "scale": scale.clone(), "bias": bias - 1}


def per_channel(x: torch.Tensor) -> torch.Tensor:
    return x.view(1, 1, 1, -1).permute(0, 3, 1, 2)


def bits_like(x: torch.Tensor) -> torch.Tensor:
    """Only its first eighth is used."""
    return torch.zeros_like(x, dtype=torch.uint8)


def batch_norm(channels: int, side: int) -> Workload:
    def forward(t: Tensors) -> torch.Tensor:
        y = F.batch_norm(
            t["x"], t["running_mean"], t["running_var"], t["scale"], t["bias"], True
        )
        return F.relu(y + t["z"])

    def statistic() -> torch.Tensor:
        return torch.ones(channels, device="cuda")

    t = batch_inputs(channels, side) | {
        "running_mean": statistic(),
        "running_var": statistic(),
    }
    y = torch.empty_like(t["x"])

    def on_frontend() -> Peer:
        peer = frontend.Graph(y.dtype)
        normalized, *statistics = peer.nodes.batchnorm(
            peer.input(t["x"]),
            *(
                peer.input(per_channel(t[name]))
                for name in ("scale", "bias", "running_mean", "running_var")
            ),
            peer.number(EPSILON),
            peer.number(0.1),
        )
        for value in statistics:
            peer.output(value, per_channel(statistic()))
        result = peer.output(
            peer.nodes.relu(peer.nodes.add(normalized, peer.input(t["z"]))), y
        )
        peer.output(peer.nodes.cmp_gt(result, peer.number(0.0)), bits_like(y))
        return frontend.peer([peer], y)

    strides = f"strides{list(y.stride())}"
    return Workload(
        graph=f"""{declare(t)}
            n, mean, inv_std, next_mean, next_var = batch_norm(
                x, scale, bias, running_mean=running_mean, running_variance=running_var)
            output y = relu(add(n, z)) {strides}
            output mask = convert(cmp_gt(y, 0), to=b1) {strides}
            output mean
            output inv_std
            output next_mean aliases running_mean
            output next_var aliases running_var""",
        inputs=t
        | {
            "y": torch.empty_like(y),
            "mask": bits_like(y),
            "mean": statistic(),
            "inv_std": statistic(),
        }
        | {"next_mean": t["running_mean"], "next_var": t["running_var"]},
        expected={"y": forward(widened(t))},
        peers=on_pytorch(forward, t),
        frontend=on_frontend,
        least_bytes=3 * y.nbytes + y.numel() // 8,
    )


def batch_norm_backward(channels: int, side: int) -> Workload:
    def backward(t: Tensors) -> tuple[torch.Tensor, ...]:
        dz = aten.threshold_backward(t["dy"], t["y"], 0)
        statistics = t["scale"], None, None, t["mean"], t["inv_std"]
        return dz, *aten.native_batch_norm_backward(
            dz, t["x"], *statistics, True, EPSILON, [True] * 3
        )

    given = batch_inputs(channels, side)
    x = given["x"]
    variance, mean = torch.var_mean(x.float(), (0, 2, 3), correction=0)
    t = {
        "dy": given["z"],
        "x": x,
        "scale": given["scale"],
        "mean": mean,
        "inv_std": (variance + EPSILON).rsqrt(),
    }
    y = torch.randn_like(x).relu()
    mask = bits_like(y)
    bits = (y.permute(0, 2, 3, 1) > 0).view(-1, 8) << torch.arange(
        8, dtype=torch.uint8, device="cuda"
    )
    mask.permute(0, 2, 3, 1).view(-1)[: len(bits)] = bits.sum(1, dtype=torch.uint8)

    def results() -> dict[str, torch.Tensor]:
        like = {"dz": x, "dx": x, "dscale": mean, "dbias": mean}
        return {name: torch.empty_like(model) for name, model in like.items()}

    def on_frontend() -> Peer:
        theirs = results()
        peer = frontend.Graph(x.dtype)
        dz = peer.output(
            peer.nodes.mul(peer.input(t["dy"]), peer.input(mask)), theirs["dz"]
        )
        dx, dscale, dbias = peer.nodes.batchnorm_backward(
            dz,
            peer.input(x),
            *(
                peer.input(per_channel(t[name]))
                for name in ("scale", "mean", "inv_std")
            ),
        )
        peer.output(dx, theirs["dx"])
        peer.output(dscale, per_channel(theirs["dscale"]))
        peer.output(dbias, per_channel(theirs["dbias"]))
        return frontend.peer([peer], *theirs.values())

    strides = f"strides{list(x.stride())}"
    return Workload(
        graph=f"""{declare(t)}
            input mask: b1{list(x.shape)} {strides}
            output dz = select(mask, dy, 0) {strides}
            dx, dscale, dbias = batch_norm_backward(dz, x, scale, mean, inv_std)
            output dx {strides}
            output dscale
            output dbias""",
        inputs=t | {"mask": mask} | results(),
        expected=dict(zip(results(), backward(widened(t | {"y": y})), strict=True)),
        peers=on_pytorch(backward, t | {"y": y}),
        frontend=on_frontend,
        least_bytes=4 * x.nbytes + x.numel() // 8,
    )


WORKLOADS: dict[str, Callable[[], Workload]] = {
    f"{kind}_norm_{length}{suffix}": functools.partial(
        make, (1 << 27) // length, length, kind == "layer"
    )
    for kind in ("layer", "rms")
    for length in (768, 4096, 16384)
    for suffix, make in (("", row_norm), ("_backward", row_norm_backward))
}
WORKLOADS["rms_norm_128"] = functools.partial(row_norm, 1 << 20, 128, False)
WORKLOADS["layer_norm_12288_backward"] = functools.partial(
    row_norm_backward, 1024, 12288, True
)
WORKLOADS |= {
    f"batch_norm_{channels}{suffix}": functools.partial(make, channels, side)
    for channels, side in ((64, 112), (256, 56), (512, 28), (1024, 14), (2048, 7))
    for suffix, make in (("", batch_norm), ("_backward", batch_norm_backward))
}
