"""`sednn run --inputs` on weights as they are published, and on damaged files."""

import json
import os
import subprocess

import pytest
import torch
from safetensors import SafetensorError, deserialize
from safetensors.torch import load_file, save, save_file, save_model

SCALE = (
    "input x: f32[2]\nweight w: f32[2]\nweight b: f32[2]\noutput y = add(mul(x, w), b)"
)
X, W, B = map(torch.tensor, ([1.0, 2], [3.0, 4], [5.0, 6]))
Y = [8, 14]


def run(sednn, text, *files, flags=()):
    path = sednn.folder / "outputs.safetensors"
    given = [f"--inputs={file}" for file in files]
    sednn("run", sednn.graph(text), "--device=cpu", "--outputs", path, *given, *flags)
    return load_file(path)


def refusal(sednn, text, *files, flags=()):
    given = [f"--inputs={file}" for file in files]
    return sednn("run", sednn.graph(text), *given, *flags, status=2).stderr


def test_weights_are_random_only_without_files_or_on_request(sednn):
    x = sednn.tensors({"x": X})
    assert 'weight "w" is missing' in refusal(sednn, SCALE, x)
    misnamed = sednn.tensors({"x": X, "model.w": W, "model.b": B}, "misnamed")
    assert '"w" is missing, but "model.w" is there' in refusal(sednn, SCALE, misnamed)
    command = ("run", sednn.graph(SCALE), "--device=cpu")
    assert sednn.json(*command)["random_inputs"] == ["x", "w", "b"]
    report = sednn.json(*command, "--inputs", x, "--random-weights")
    assert report["random_inputs"] == ["w", "b"]
    # A training step's parameters are inputs.
    step = SCALE.replace("weight", "input")
    assert '"w" is missing, but "model.w" is there' in refusal(sednn, step, misnamed)


@pytest.fixture
def published(sednn):
    """An index and three shards, of which the last serves nothing, as links to blobs."""
    blobs, snapshot = sednn.folder / "blobs", sednn.folder / "snapshots" / "main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    contents, shards = {}, {}
    for i, (name, tensor) in enumerate({"w": W, "b": B, "unused": X}.items(), 1):
        shards[name] = f"model-{i:05}-of-00003.safetensors"
        contents[shards[name]] = save({name: tensor}, {"format": "pt"})
    index = {"metadata": {"total_size": 24}, "weight_map": shards}
    contents["model.safetensors.index.json"] = json.dumps(index, indent=2).encode()
    for i, (name, data) in enumerate(contents.items()):
        (blobs / str(i)).write_bytes(data)
        (snapshot / name).symlink_to(f"../../blobs/{i}")
    return [snapshot / name for name in contents]


def test_shards_load_by_their_index_or_one_by_one(sednn, published):
    *shards, index = published
    x = sednn.tensors({"x": X})
    assert run(sednn, SCALE, index, x)["y"].tolist() == Y
    assert run(sednn, SCALE, *shards, x)["y"].tolist() == Y
    assert 'weight "b" is missing' in refusal(sednn, SCALE, shards[0], x)
    stray = sednn.tensors({"image": X}, "stray")
    assert f"{stray}: it holds none" in refusal(sednn, SCALE, *shards, stray)


def test_no_output_destroys_a_part_of_a_checkpoint(sednn, published):
    for part in published:
        flags = ("--outputs", part.resolve())
        assert "would overwrite" in refusal(sednn, SCALE, published[-1], flags=flags)


def test_only_the_shards_that_are_needed_must_be_whole(sednn, published):
    first, second, unneeded, index = published
    unneeded.unlink()
    assert run(sednn, SCALE, index, sednn.tensors({"x": X}))["y"].tolist() == Y
    second.write_bytes(second.read_bytes()[:-1])
    assert f"{second}: it is cut short" in refusal(sednn, SCALE, index)
    second.write_bytes(first.read_bytes())
    assert f'{second}: tensor "b" is missing' in refusal(sednn, SCALE, index)
    first.unlink()
    assert f"cannot read {first}" in refusal(sednn, SCALE, index)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"weight_map": {"w": "a"', "not valid JSON"),
        ('{"model_type": "gpt2"}', 'no "weight_map"'),
        ('{"weight_map": {"w": 1}}', '"w" needs the name of a file'),
        ("version https://git-lfs.github.com/spec/v1", "not a safetensors file"),
    ],
)
def test_a_bad_index_is_named(sednn, text, message):
    index = sednn.folder / "index.json"
    index.write_text(text)
    assert message in refusal(sednn, SCALE, index)


def copies(state):
    """A graph that gives each of these weights back."""
    return "\n".join(
        f'weight "{name}": f32{list(x.shape)}\noutput y{i} = identity("{name}")'
        for i, (name, x) in enumerate(state.items())
    )


def assert_loads(sednn, state, *files):
    got = run(sednn, copies(state), *files)
    for i, (name, want) in enumerate(state.items()):
        assert got[f"y{i}"].equal(want), name


def test_tied_weights_that_the_metadata_names(sednn):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    model[1].weight = model[0].weight
    path = sednn.folder / "model.safetensors"
    save_model(model, path)
    assert len(load_file(path)) == 3
    assert_loads(sednn, model.state_dict(), path)


SMALL = {"num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("LlamaForCausalLM", {"tie_word_embeddings": True, **SMALL}),
        ("BertForMaskedLM", SMALL),
        ("T5ForConditionalGeneration", {"num_layers": 1, "d_kv": 2, "d_ff": 8}),
    ],
)
def test_tied_weights_as_transformers_saves_them(sednn, architecture, options):
    import transformers  # Slow to import.

    kind = getattr(transformers, architecture)
    model = kind(kind.config_class(vocab_size=8, hidden_size=4, **options))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    model.save_pretrained(sednn.folder / "model", max_shard_size=500)
    index = sednn.folder / "model" / "model.safetensors.index.json"
    assert len(json.loads(index.read_text())["weight_map"]) < len(model.state_dict())
    assert_loads(sednn, model.state_dict(), index)


def test_a_head_is_tied_only_if_the_configuration_says_so(sednn):
    state = dict.fromkeys(("wte.weight", "lm_head.weight"), torch.eye(2))
    model = sednn.tensors({"wte.weight": torch.eye(2)})
    missing = 'weight "lm_head.weight" is missing'
    assert missing in refusal(sednn, copies(state), model)
    config = sednn.folder / "config.json"
    config.write_text('{"model_type": "gpt2", "tie_word_embeddings": false}')
    assert missing in refusal(sednn, copies(state), model)
    config.write_text('{"model_type": "gpt2"}')  # It is true unless it is stated.
    assert_loads(sednn, state, model)


def with_header(header, data=b""):
    return len(header).to_bytes(8, "little") + header.encode() + data


def entry(name, first, last):
    fields = {"dtype": "U8", "shape": [last - first], "data_offsets": [first, last]}
    return f'"{name}": {json.dumps(fields)}'


BYTES = "input x: u8[2]\noutput y = identity(x)"


@pytest.mark.parametrize(
    ("ranges", "size", "message"),
    [
        ([("x", 0, 2), ("z", 1, 3)], 3, '"z" overlaps another'),
        ([("x", 0, 2), ("z", 3, 4)], 4, '"z" follows a gap'),
        ([("x", 0, 2), ("x", 2, 4)], 4, '"x" is listed twice'),
        ([("x", 0, 2)], 3, "1 bytes after its last tensor"),
        ([("x", 0, 2), ("z", 2, 4)], 3, 'cut short: tensor "z"'),
    ],
)
def test_what_safetensors_refuses_is_refused(sednn, ranges, size, message):
    path = sednn.folder / "damaged.safetensors"
    entries = ", ".join(entry(*given) for given in ranges)
    path.write_bytes(with_header(f"{{{entries}}}", bytes(size)))
    with pytest.raises(SafetensorError):
        deserialize(path.read_bytes())
    assert message in refusal(sednn, BYTES, path)


def test_a_header_may_start_with_space_and_a_file_may_be_a_pipe(sednn):
    contents = with_header(f" \n{{{entry('x', 0, 2)}}}", b"\1\2")
    assert deserialize(contents)
    path = sednn.folder / "y.safetensors"
    command = [os.environ["SEDNN"], "run", sednn.graph(BYTES), "--device=cpu"]
    command += ["--inputs=/dev/stdin", "--outputs", path]
    subprocess.run(command, input=contents, check=True)
    assert load_file(path)["y"].tolist() == [1, 2]


def test_only_the_tensors_that_are_needed_are_read(sednn):
    path, size = sednn.folder / "sparse.safetensors", 1 << 39  # More than memory.
    with path.open("wb") as file:
        entries = f"{entry('unused', 0, size)}, {entry('x', size, size + 2)}"
        file.write(with_header(f"{{{entries}}}"))
        file.seek(size, os.SEEK_CUR)
        file.write(b"\1\2")
    try:
        assert run(sednn, BYTES, path)["y"].tolist() == [1, 2]
    finally:
        path.unlink()


def test_a_file_that_shrinks_after_it_was_opened_is_bad_input(sednn):
    model, pipe = sednn.folder / "model.safetensors", sednn.folder / "pipe"
    save_file({"w": W, "b": B}, model)
    os.mkfifo(pipe)
    command = [os.environ["SEDNN"], "run", sednn.graph(SCALE), "--device=cpu"]
    command += ["--inputs", model, "--inputs", pipe]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        with pipe.open("wb") as later:  # It opens once the model has been opened.
            os.truncate(model, 0)
            later.write(save({"x": X}))
        assert "changed while it was read" in process.stderr.read()
    assert process.returncode == 2
