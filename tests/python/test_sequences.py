"""Recurrent networks and CTC against PyTorch, in f64."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

STEPS, BATCH, INPUTS = 5, 3, 4


def declare(tensors):
    names = {torch.float64: "f64", torch.float32: "f32", torch.int32: "i32"}
    return [
        f"input {name}: {names[t.dtype]}{list(t.shape)}" for name, t in tensors.items()
    ]


def packed(named):
    """All matrices in PyTorch's order, and then all biases."""
    parts = [
        t for kind in ("weight", "bias") for name, t in named if name.startswith(kind)
    ]
    return torch.cat([t.detach().flatten() for t in parts])


@pytest.mark.parametrize("lengths", [None, [3, 5, 1]])
@pytest.mark.parametrize(("layers", "directions"), [(1, 1), (3, 2)])
@pytest.mark.parametrize("mode", ["relu", "tanh", "gru", "lstm", "projected"])
def test_rnn(sednn, mode, layers, directions, lengths):
    torch.manual_seed(0)
    sizes = {
        "input_size": INPUTS,
        "hidden_size": 6,
        "num_layers": layers,
        "bidirectional": directions == 2,
    }
    hidden, lstm = (2 if mode == "projected" else 6), mode in ("lstm", "projected")
    if lstm:
        network = torch.nn.LSTM(**sizes, proj_size=hidden % 6).double()
    elif mode == "gru":
        network = torch.nn.GRU(**sizes).double()
    else:
        network = torch.nn.RNN(**sizes, nonlinearity=mode).double()

    def normal(*dims):
        return torch.randn(dims, dtype=torch.float64, requires_grad=True)

    widths = {"h": hidden, "c": 6} if lstm else {"h": hidden}
    x, dy = normal(STEPS, BATCH, INPUTS), normal(STEPS, BATCH, hidden * directions)
    first = {
        f"{name}0": normal(layers * directions, BATCH, n) for name, n in widths.items()
    }
    d_last = {
        f"d{name}": normal(layers * directions, BATCH, n) for name, n in widths.items()
    }
    given = pack_padded_sequence(x, lengths or [STEPS] * BATCH, enforce_sorted=False)
    y, last = network(given, tuple(first.values()) if lstm else first["h0"])
    results = [pad_packed_sequence(y)[0], *(last if lstm else [last])]
    torch.autograd.backward(results, [dy, *d_last.values()])
    want = dict(zip(["y", *widths], results, strict=True))
    want["dx"] = x.grad
    want["dp"] = packed([(name, p.grad) for name, p in network.named_parameters()])
    want |= {f"d{name}": t.grad for name, t in first.items()}

    inputs = {
        "x": x,
        "dy": dy,
        "p": packed(list(network.named_parameters())),
        **first,
        **d_last,
    }
    inputs = {name: t.detach().clone() for name, t in inputs.items()}
    options = [f"{name}={name}" for name in first]
    if lengths:
        inputs["n"] = torch.tensor(lengths, dtype=torch.int32)
        options.append("lengths=n")
        for sample, length in enumerate(lengths):
            inputs["x"][length:, sample] = inputs["dy"][length:, sample] = torch.nan
    options += [
        "mode=lstm, cell=6" if mode == "projected" else f"mode={mode}",
        f"hidden={hidden}, layers={layers}, bidirectional={directions == 2}",
    ]
    names, split = list(want), 1 + len(widths)
    backward = options + [f"{name}={name}" for name in d_last]
    lines = [
        *declare(inputs),
        f"{', '.join(names[:split])} = rnn(x, p, {', '.join(options)})",
        f"{', '.join(names[split:])} = rnn_backward(dy, x, p, {', '.join(backward)})",
        *(f"output {name}" for name in names),
    ]
    got = sednn.run(sednn.graph("\n".join(lines)), inputs, "--device=cpu", "--check")
    torch.testing.assert_close(
        got, {name: t.detach() for name, t in want.items()}, rtol=1e-12, atol=1e-12
    )


@pytest.mark.parametrize(
    ("steps", "longest", "blank", "dtype"),
    [(9, 4, 0, torch.float64), (9, 4, 5, torch.float64), (700, 300, 0, torch.float32)],
)
def test_ctc_loss(sednn, steps, longest, blank, dtype):
    torch.manual_seed(0)
    x = torch.randn(steps, 5, 6).to(dtype)
    labels = torch.randint(1, 5, (5, longest), dtype=torch.int32)
    # Whole, short, without labels, of one step, and too short for its labels.
    n = torch.tensor([steps, steps - 2, 4, 1, 2], dtype=torch.int32)
    m = torch.tensor([longest, 3, 0, 1, 3], dtype=torch.int32)
    wide = x.double().clone().requires_grad_()
    loss = F.ctc_loss(
        wide.log_softmax(2), labels, n, m, blank, "none", zero_infinity=True
    )
    loss.sum().backward()
    assert loss[4] == 0 and loss[:4].min() > 0

    x[4:, 2] = torch.nan
    labels[1, 3:] = 99
    inputs = {"x": x, "labels": labels, "n": n, "m": m}
    lines = [
        *declare(inputs),
        f"loss, grad = ctc_loss(x, labels, n, m, blank={blank})",
        "output loss",
        "output grad",
    ]
    got = sednn.run(sednn.graph("\n".join(lines)), inputs, "--device=cpu")
    want = {"loss": loss.detach().to(dtype), "grad": wide.grad.to(dtype)}
    error = 1e-12 if dtype == torch.float64 else 2e-7
    torch.testing.assert_close(got, want, rtol=error, atol=error)
