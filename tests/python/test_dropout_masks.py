"""Which generator draws dropout's mask: at each entrance, and in saved files."""

import pathlib

import numpy as np
import pytest
import torch

import sednn
import sednn.frontend as cudnn
import sednn.torch

SAVED = pathlib.Path(__file__).parents[1] / "saved/1"
SEED, OFFSET = 0x123456789, 77
MODES = [cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK]
# With equal scores and the identity as v, o is 0 exactly where a key was dropped.
Q, K, V = torch.zeros(1, 1, 3, 1), torch.zeros(1, 1, 5, 1), torch.eye(5)[None, None]


def philox_words(rounds, seed, offset, position):
    """Philox4x32, as Salmon et al. define it."""
    low = 2**32 - 1
    x = [position & low, position >> 32, offset & low, offset >> 32]
    k0, k1 = seed & low, seed >> 32
    for _ in range(rounds):
        m, n = 0xD2511F53 * x[0], 0xCD9E8D57 * x[2]
        x = [n >> 32 ^ x[1] ^ k0, n & low, m >> 32 ^ x[3] ^ k1, m & low]
        k0, k1 = (k0 + 0x9E3779B9) & low, (k1 + 0xBB67AE85) & low
    return x


def half_kept(generator, seed=SEED, offset=OFFSET):
    """The mask [3, 5] for a probability of 1/2, which only a number's top bit decides."""

    def is_kept(row, key):
        if generator == "philox":
            return philox_words(10, seed, offset, row * 5 + key)[0] < 2**31
        word = philox_words(7, seed, offset, row)[key // 4]
        return (word >> 8 * (key % 4)) % 2**8 < 2**7

    return [[is_kept(row, key) for key in range(5)] for row in range(3)]


def shown(x):
    return (np.asarray(x).reshape(3, 5) != 0).tolist()


def test_this_philox_gives_the_known_answers():
    assert philox_words(7, 0, 0, 0) == [0x5F6FB709, 0x0D893F64, 0x4F121F81, 0x4F730A48]
    assert philox_words(10, 0, 0, 0)[:2] == [0x6627E8D5, 0xE169C58D]
    assert half_kept("philox") != half_kept("philox16")


@pytest.mark.parametrize("name", ["dropout.graph", "dropout.pb", "dropout.sednn"])
def test_saved_graphs_and_executables_keep_their_masks(name):
    loaded = sednn.load(SAVED / name, "cpu") if "sednn" in name else None
    run = loaded or sednn.compile(sednn.load(SAVED / name), "cpu")
    o, drawn = run(Q, K, V, torch.tensor([SEED, OFFSET]))
    assert shown(o) == shown(drawn) == half_kept("philox")


@pytest.mark.parametrize("named", [None, "philox", "philox16"])
def test_a_new_graph_draws_with_philox16_unless_it_names_another(named):
    b, state = sednn.Builder(), torch.tensor([SEED, OFFSET])
    q, k, v, s = map(b.input_like, "qkvs", (Q, K, V, state))
    b.output("o", b.attention(q, k, v, dropout=0.5, state=s, generator=named))
    o = sednn.compile(b.build(), "cpu")(Q, K, V, state)
    assert shown(o) == half_kept(named or "philox16")


def new_pygraph():
    kind = cudnn.data_type.FLOAT
    return cudnn.pygraph("dropout", kind, kind, kind, cudnn.create_handle("cpu"))


def frontend_pack():
    """By uid: q, k, v, the seed, the offset, o and rng_dump."""
    numbers = (torch.full([1] * 4, n) for n in (SEED, OFFSET))
    return dict(enumerate([Q, K, V, *numbers, *torch.zeros(2, 1, 1, 3, 5)], 1))


def frontend_masks(g):
    pack = {uid: x.clone() for uid, x in frontend_pack().items()}
    g.execute(pack, torch.empty(g.get_workspace_size(), dtype=torch.uint8))
    return [shown(pack[6]), shown(pack[7])]


@pytest.mark.parametrize("name", ["frontend_dropout.bin", "frontend_dropout.json"])
def test_saved_frontend_graphs_keep_their_masks(name):
    g, data = new_pygraph(), (SAVED / name).read_bytes()
    g.deserialize(data.decode() if name.endswith("json") else data)
    if name.endswith("json"):
        g.build(MODES)
    assert frontend_masks(g) == [half_kept("philox")] * 2


def test_the_frontend_draws_with_philox16_and_saves_that():
    g = new_pygraph()
    t = {uid: g.tensor_like(x).set_uid(uid) for uid, x in frontend_pack().items()}
    dropout, dump = (0.5, t[4], t[5]), t[7].set_output(True)
    o, _ = g.sdpa(
        t[1], t[2], t[3], dropout=dropout, rng_dump=dump, generate_stats=False
    )
    o.set_output(True).set_uid(6)
    again = new_pygraph()
    again.deserialize(repr(g))
    for graph in (g, again):
        graph.build(MODES)
        assert frontend_masks(graph) == [half_kept("philox16")] * 2


@pytest.mark.parametrize("op", ["attention", "dropout"])
def test_pytorch_draws_with_philox16(op):
    dropout = torch.compile(
        lambda x: torch.nn.functional.dropout(x, 0.5),
        backend="sednn",
        options={"strict": True},
    )
    torch.manual_seed(3)
    seed, offset = torch.randint(1 << 62, (2,)).tolist()
    torch.manual_seed(3)
    if op == "attention":
        got = sednn.torch.attention(Q, K, V, dropout_p=0.5)
    else:
        got = dropout(torch.ones(3, 5))
    assert shown(got) == half_kept("philox16", seed, offset)
