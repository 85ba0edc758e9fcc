"""Random PyTorch programs, each decided by a seed.

A program grows one statement at a time, and keeps those that eager PyTorch accepts. That
happens on the CPU, so a seed means the same program for every device. Inputs are small
multiples of 1/4, which keeps most results exact, and so fit for ops that jump.
"""

import dataclasses
import math
import pathlib
import random
import re

import torch

_FLOATS = ["float32"] * 5 + ["float64", "float16", "bfloat16"]
_OTHERS = ["int64", "int64", "int32", "int8", "uint8", "bool"]
_CHOICES = {
    "s": [0, 1, 2, -1, 3, 0.5, -1.5, 2.0, True],
    "i": [0, 1, -1, 2, -2],
    "n": [1, 2, 2, 3],
    "k": [True, False],
    "p": [0, 0, 1],
    "z": [2, -3, 0.5, 4],
    "t": _FLOATS[4:] + _OTHERS,
    "f": _FLOATS[4:6],
    "sl": ["1:", ":-1", "::2", "1::3", "2:2", "-2:", ":1", ":100"],
}
_SPECIAL_NUMBERS = ["inf", "-inf", 200, -130]
_HUGE_NUMBERS = [2**53 + 1, -(2**62) - 3, 2**63 - 1]
# Statements that magnify a rounding error in an operand, though they do not jump.
_TOUCHY = re.compile(
    r"/|log\(|sqrt|\*\*|recip|sin|cos|std|normalize|relu|clamp|abs|imum|hard|norm\(1|inf|elu|> 0"
)
# At a NaN, eager's gradient of these depends on whether its vector code takes the element.
_ERRATIC_AT_NAN = re.compile(r"F\.(hard|relu6|elu|selu)")
_ONLY_MOVES = re.compile(r"\w+(\[|\.(tr|unsq|sq|fl|res|con|clo|sel|nar|mov|exp))")
_CONVERTS = re.compile(r"\.to\(|type_as|copy_")


def _read_statements():
    """Each form, with the name of its section."""
    forms, kind = [], None
    text = pathlib.Path(__file__).with_name("random_statements.txt").read_text()
    for line in text.splitlines():
        if section := re.match(r"\[(\w+)\]", line):
            kind = section[1]
        elif line and not line.startswith("#"):
            forms.append((kind, line))
    return forms


_STATEMENTS = _read_statements()


def _globals(device):
    names = {"torch": torch, "F": torch.nn.functional, "DEVICE": device}
    return names | {"inf": math.inf, "nan": math.nan}


@dataclasses.dataclass
class Input:
    dtype: str
    axes: list[int]  # Places in the program's list of sizes.
    layout: str
    alias: str | None  # Makes it a view of the first input, x, instead.


@dataclasses.dataclass
class Program:
    seed: int
    inputs: list[Input]
    sizes: list[list[int]]  # For each call.
    learns: bool
    dynamic: bool
    special: bool  # Floats include NaN and infinities, and narrow integers wrap.
    huge: bool  # 64-bit integers lie past 2^53, where a double cannot hold them.
    lines: list[str] = dataclasses.field(default_factory=list)
    outputs: list[str] = dataclasses.field(default_factory=list)
    tolerance: float = 0.0

    @property
    def source(self):
        parameters = ", ".join(f"x{i}" for i in range(len(self.inputs)))
        body = [*self.lines, f"return {', '.join(self.outputs)},"]
        return "\n    ".join([f"def f({parameters}):", *body])

    def function(self, device):
        scope = _globals(device)
        exec(self.source, scope)
        return scope["f"]

    def arguments(self, sizes, device):
        """New tensors, with the same values each time."""
        generator, made = torch.Generator().manual_seed(self.seed), []
        for spec in self.inputs:
            if spec.alias:
                made.append(eval(spec.alias, {"x": made[0]}))
                continue
            dims = [sizes[i] for i in spec.axes]
            room = {"gaps": [2 * n + 1 for n in dims], "turned": dims[::-1]}
            x = self._values(spec.dtype, room.get(spec.layout, dims), generator)
            x = x.to(device)
            if spec.layout == "gaps":
                x = x[tuple(slice(1, None, 2) for _ in dims)]
            elif spec.layout == "turned" and dims:
                x = x.permute(*reversed(range(len(dims))))
            elif spec.layout == "spread" and dims and dims[0]:
                x = x[:1].expand(dims)
            made.append(x.requires_grad_(self.learns and x.is_floating_point()))
        return made

    def _values(self, name, dims, generator):
        dtype = getattr(torch, name)
        x = torch.randint(-8, 9, dims, generator=generator)
        if dtype.is_floating_point:
            x, dice = x / 4, torch.rand(dims, generator=generator)
            odd = [math.nan, math.inf, -math.inf, -0.0] if self.special else []
            for i, value in enumerate(odd):
                x[(dice >= i * 0.04) & (dice < (i + 1) * 0.04)] = value
        elif self.huge and dtype == torch.int64:
            x = x + x.sign() * 2**60
        elif self.special:
            x = x * 15
        return x > 0 if dtype == torch.bool else x.to(dtype)


class _Writer:
    """Adds statements to a program, and runs them as it goes."""

    def __init__(self, program, dice):
        self._program, self._dice = program, dice
        arguments = program.arguments(program.sizes[0], "cpu")
        self.values = {f"x{i}": x for i, x in enumerate(arguments)}
        self._rounded = set()  # The storages whose values are not exact.
        numbers = _SPECIAL_NUMBERS * program.special + _HUGE_NUMBERS * program.huge
        self._choices = _CHOICES | {"s": _CHOICES["s"] + numbers}

    def write(self, count):
        for _ in range(200):
            if len(self._program.lines) == count or not self._try_one():
                break

    def _storage(self, name):
        return self.values[name].untyped_storage().data_ptr()

    def _try_one(self):
        """False if the program must end here."""
        dice, names = self._dice, list(self.values)
        kind, form = dice.choice(_STATEMENTS)
        fixed = {
            key: dice.choice(names[-3:] if dice.random() < 0.5 else names)
            for key in "abc"
        }
        operands = [fixed[key] for key in "abc" if f"{{{key}}}" in form]
        rounded = any(self._storage(name) in self._rounded for name in operands)
        if rounded and (
            (kind != "exact" and dice.random() < 0.5)
            or kind in ("jumping", "writing")
            or _TOUCHY.search(form)
        ):
            return True
        if _ERRATIC_AT_NAN.match(form) and self._may_learn_at_nan(fixed["a"]):
            return True
        rank = max(self.values[fixed["a"]].dim(), 1)
        fixed |= {key: dice.randrange(-rank, rank) for key in "de"}
        text = re.sub(
            r"\{(\w+)\}",
            lambda m: str(
                fixed[m[1]] if m[1] in fixed else dice.choice(self._choices[m[1]])
            ),
            form,
        )
        if kind == "writing" and self._may_overlap(fixed["a"], operands):
            return True
        try:
            y = eval(text, _globals("cpu") | self.values)
        except Exception:
            return True
        if y.numel() > 20000 or y.dim() > 6 or self._is_undefined(text, y, operands):
            return kind != "writing"
        name = f"v{len(self._program.lines)}"
        self.values[name] = y
        self._program.lines.append(f"{name} = {text}")
        if rounded or kind == "smooth" or _may_be_rounded(text, y):
            self._rounded.add(self._storage(name))
        return True

    def _may_learn_at_nan(self, name):
        x = self.values[name]
        return x.requires_grad and (self._program.special or x.isnan().any())

    def _may_overlap(self, target, operands):
        """Eager's result would then depend on the order of its writes."""
        return (
            0 in self.values[target].stride()
            or any("unfold" in line for line in self._program.lines)
            or any(
                name != target and self._storage(name) == self._storage(target)
                for name in operands
            )
        )

    def _is_undefined(self, text, y, operands):
        """C++ does not say what integer a float out of range becomes."""
        if y.is_floating_point() or y.dtype == torch.bool or not _CONVERTS.search(text):
            return False
        return any(
            not (x.abs() < 100).all() or (y.dtype == torch.uint8 and (x < 0).any())
            for x in map(self.values.get, operands)
            if x.is_floating_point()
        )


def _may_be_rounded(text, y):
    if not y.is_floating_point():
        return False
    finite = y.double().nan_to_num(0, 0, 0)
    if y.itemsize == 2 and not _ONLY_MOVES.match(text):
        return bool((finite.abs() > 8).any() or (finite * 16 % 1 != 0).any())
    return bool((finite.abs() > 2**14).any())


def _draw_inputs(dice, learns):
    axes = [dice.randrange(3) for _ in range(dice.choice([1, 2, 2, 3, 3, 4, 4]))]
    usual, inputs = dice.choice(_FLOATS), []
    for i in range(dice.randint(1, 4)):
        own, alias = axes, None
        if i and dice.random() >= 0.5:  # It broadcasts. The last size is 1.
            own = [dice.choice([a, a, 3]) for a in axes[dice.randint(0, len(axes)) :]]
        if i and not learns and dice.random() < 0.12:
            alias = dice.choice(["x", "x[...]", "x[:1]", "x.transpose(0, -1)"])
        dtype = usual if dice.random() < 0.6 else dice.choice(_FLOATS + _OTHERS * 2)
        layout = dice.choice(["dense"] * 4 + ["gaps", "turned", "spread"])
        inputs.append(Input(dtype, own, layout, alias))
    return inputs


def generate(seed):
    dice = random.Random(seed)
    learns, dynamic, special = (dice.random() < p for p in (0.35, 0.25, 0.25))
    sizes = [
        dice.choice([2, 3, 4, 4, 5, 6, 8] + [1, 1, 0] * (dice.random() < 0.4))
        for _ in range(3)
    ] + [1]
    growths = (0, 2, 3) if dynamic else (0, 0)
    calls = [[n + more * (n > 1) for n in sizes] for more in growths]
    inputs = _draw_inputs(dice, learns)
    huge = seed % 8 == 7
    for spec in inputs[::2] if huge else ():
        spec.dtype = "int64"
    program = Program(seed, inputs, calls, learns, dynamic, special, huge)
    writer = _Writer(program, dice)
    writer.write(dice.randint(2, 14))
    made = list(writer.values)[len(inputs) :] or list(writer.values)
    others = dice.sample(made, min(len(made), dice.choice([1, 2, 3, 99])))
    program.outputs = sorted({made[-1], *others})
    tolerances = {torch.bfloat16: 6e-2, torch.float16: 1e-2}
    program.tolerance = max(
        tolerances.get(x.dtype, 3e-4) for x in writer.values.values()
    )
    return program
