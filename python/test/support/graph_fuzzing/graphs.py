"""Draws a random graph from a seed: a gather, steps on its rows, a matmul, more steps, and perhaps a scatter."""

import random
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

ROWS, GROUPS = 24, 3
TYPES = (torch.float16, torch.bfloat16, torch.float32)


class Input(NamedTuple):
    role: str
    """What it holds: "values", "factors", "flags", "index", "signed index", "distinct index" or "offsets"."""
    shape: tuple[int, ...]
    dtype: torch.dtype
    bound: int = 0
    """What an index is below, or the last offset."""


@dataclass
class Graph:
    seed: int
    arch: str
    mode: str
    autocast: torch.dtype | None
    extreme: bool
    """Whether values are huge and tiny. They are then never negative, so that no sum depends much on its order."""
    trains: bool
    inputs: dict[str, Input] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    trained: list[str] = field(default_factory=list)
    written: str | None = None
    """The input that the graph scatters into in place."""

    @property
    def source(self) -> str:
        body = "".join(f"    {line}\n" for line in self.lines)
        return f"def function({', '.join(self.inputs)}):\n{body}    return [{', '.join(self.results)}]\n"

    def __str__(self) -> str:
        facts = ("seed", "arch", "mode", "autocast", "extreme", "trained")
        inputs = (f"# {name}: {each.role}, {each.shape}, {each.dtype}" for name, each in self.inputs.items())
        return "\n".join(["# " + ", ".join(f"{fact}={getattr(self, fact)}" for fact in facts), *inputs, self.source])


class _Builder:
    """Each variable of the graph is changed in turn, and `types` has what eager gives it."""

    def __init__(self, seed: int) -> None:
        rng = self.rng = random.Random(seed)
        self.kind = rng.choice(["plain", "plain", "linear", "addmm", "right", "batched", "grouped", "grouped", "cat"])
        self.dtype = torch.bfloat16 if self.kind == "grouped" else rng.choice([torch.float16, *TYPES])
        autocast = self.dtype if self.dtype != torch.float32 and rng.random() < 0.3 else None
        arch, mode = rng.choice(["gfx950", "gfx1250", "gfx942"]), rng.choice(["auto", "auto", "force"])
        self.graph = Graph(seed, arch, mode, autocast, extreme=rng.random() < 0.6, trains=rng.random() < 0.3)
        self.m, self.k, self.n = rng.choice([16, 24, 48]), rng.choice([16, 24, 64, 72]), 16
        self.types: dict[str, torch.dtype] = {}

    def input(self, name: str, role: str, shape: tuple[int, ...], dtype: torch.dtype, bound: int = 0) -> str:
        name = f"{name}{len(self.graph.inputs)}"
        self.graph.inputs[name] = Input(role, shape, dtype, bound)
        if self.graph.trains and dtype.is_floating_point and self.rng.random() < (0.9 if name[0] == "w" else 0.3):
            self.graph.trained.append(name)
        return name

    def index(self, role: str, count: int, bound: int) -> str:
        return self.input("i", role, (count,), torch.int64, bound)

    def let(self, name: str, expression: str, dtype: torch.dtype) -> None:
        self.graph.lines.append(f"{name} = {expression}")
        self.types[name] = dtype

    def any_type(self, likely: torch.dtype) -> torch.dtype:
        return likely if self.rng.random() < 0.6 else self.rng.choice(TYPES)

    def cast(self, name: str, dtype: torch.dtype) -> None:
        if self.types[name] != dtype:
            self.let(name, f"{name}.to({dtype})", dtype)

    def gather(self, name: str, width: int) -> None:
        dtype = self.any_type(torch.float32 if self.graph.autocast else self.dtype)
        table = self.input("x", "values", (ROWS, width), dtype)
        if made := self.rng.choice([None, None, None, "{}.clone()", "{} * 1", "{} * 2", "{}.float()", "{}.flip(0)"]):
            dtype = torch.float32 if "float" in made else dtype
            self.let(f"{name}_table", made.format(table), dtype)
            table = f"{name}_table"
            if "float" not in made and self.rng.random() < 0.3:
                self.graph.results.append(table)
        ways = {
            "{x}[{i}]": "signed index",
            "{x}[{i}.int()]": "signed index",
            "{x}.index_select(0, {i})": "index",
            "F.embedding({i}, {x})": "index",
            f"{{x}}.gather(0, {{i}}[:, None].expand(-1, {width}))": "index",
            "{x}.repeat_interleave(2, 0)[{i}]": "index",
        }
        way = self.rng.choice([*ways, "{x}[{i}]"])
        self.let(name, way.format(x=table, i=self.index(ways[way], self.m, ROWS)), dtype)

    def step(self, name: str, kind: str, rows: int, width: int) -> None:
        rng, dtype = self.rng, self.types[name]
        other = self.any_type(dtype)
        if kind == "cast":
            self.cast(name, rng.choice(TYPES))
        elif kind == "number":
            self.let(name, f"{name} * {rng.choice([2.0**14, 2.0**-14] if self.graph.extreme else [2, -0.5])}", dtype)
        elif kind == "factor":
            factors = self.input("s", "factors", (rows,), other)
            way = rng.choice(["{0} * {1}[:, None]", "{1}[:, None] * {0}", "{0} * {1}.flip(0)[:, None]"])
            self.let(name, way.format(name, factors), torch.promote_types(dtype, other))
        elif kind == "mask":
            flags = self.input("f", "flags", (rows, 1), torch.bool)
            way = rng.choice(["{0}.masked_fill({1}, 0)", "torch.where({1}, {0}, 0)", "torch.where(~{1}, 0, {0})"])
            self.let(name, way.format(name, flags), dtype)
        else:
            shape = rng.choice([(width,), (rows, width), (GROUPS, width)])
            bias = self.input("b", "values", shape, other)
            picked = f"[{self.index('signed index', rows, GROUPS)}]" if shape[0] == GROUPS else ""
            self.let(name, f"{name} + {bias}{picked}", torch.promote_types(dtype, other))

    def steps(self, name: str, kinds: list[str], rows: int, width: int) -> None:
        for _ in range(self.rng.choice([0, 1, 2, 2, 3, 4])):
            self.step(name, self.rng.choice(kinds), rows, width)

    def rows(self, name: str, width: int) -> None:
        self.gather(name, width)
        self.steps(name, ["cast", "factor", "factor", "mask", "mask", "number"], self.m, width)

    def matmul(self) -> tuple[int, int]:
        """Makes `y`, and returns its shape."""
        m, k, n, kind = self.m, self.k, self.n, self.kind
        casts_itself = self.graph.autocast and kind != "grouped"

        def weight(*shape: int) -> str:
            return self.input("w", "values", shape, torch.float32 if casts_itself else self.dtype)

        self.rows("a", k)
        if kind == "cat":
            self.cast("a", torch.float32 if casts_itself else self.dtype)
            if self.rng.random() < 0.3:
                self.rows("c", 8)
                self.cast("c", self.types["a"])
            else:
                self.let("c", self.input("x", "values", (m, 8), self.types["a"]), self.types["a"])
            self.let("a", "torch.cat([a, c], 1)", self.types["a"])
            k += 8
        if not casts_itself:
            self.cast("a", self.dtype)
        if kind == "linear":
            product = f"F.linear(a, {weight(n, k)}, {weight(n)})"
        elif kind == "addmm":
            product = f"torch.addmm({weight(m, n)}, a, {weight(k, n)})"
        elif kind == "right":
            product, m, n = f"{weight(n, k)} @ a.T", n, m
        elif kind == "batched":
            product = f"torch.bmm(a.view(2, -1, {k}), {weight(2, k, n)}).flatten(0, 1)"
        elif kind == "grouped":
            last = self.rng.choice([m, m, m - 5])
            ends = self.input("ends", "offsets", (GROUPS,), torch.int32, last)
            product = f"torch._grouped_mm(a, {weight(GROUPS, n, k)}.mT, {ends})"
            if last < m:  # Torch leaves these rows uninitialized, and their gradient too.
                self.let("past", f"torch.arange({m})[:, None] >= {ends}[-1]", torch.bool)
                self.let("a", "a.masked_fill(past, 0)", self.dtype)
                product += ".masked_fill(past, 0)"
        else:
            product = f"a @ {weight(k, n)}"
        self.let("y", product, self.dtype)
        return m, n

    def scatter(self, m: int, n: int) -> None:
        ways = {
            "index_add{}(0, {}, y)": "index",
            "index_put{}(({},), y, accumulate=True)": "signed index",
            f"scatter_add{{}}(0, {{}}[:, None].expand(-1, {n}), y)": "index",
            "index_copy{}(0, {}, y)": "distinct index",
            "index_put{}(({},), y)": "distinct index",
        }
        way, dtype = self.rng.choice(list(ways)), self.any_type(self.dtype)
        if self.graph.autocast and "copy" in way and dtype != torch.float32:  # Eager refuses the other 16-bit type.
            dtype = self.dtype
        self.cast("y", dtype)
        dest, in_place = self.input("dest", "values", (2 * ROWS, n), dtype), not self.graph.trains
        in_place &= self.rng.random() < 0.7
        self.let("y", f"{dest}.{way.format('_' * in_place, self.index(ways[way], m, 2 * ROWS))}", dtype)
        self.graph.written = dest if in_place else None


def draw(seed: int) -> Graph:
    builder = _Builder(seed)
    m, n = builder.matmul()
    builder.steps("y", ["cast", "factor", "mask", "number", "bias", "bias"], m, n)
    if builder.rng.random() < 0.7:
        builder.scatter(m, n)
    builder.graph.results.insert(0, "y")
    return builder.graph
