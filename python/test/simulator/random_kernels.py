"""Seeded random Triton kernels, each with what torch computes for it.

A kernel holds many independent computations, because compiling one costs far more than running it.
"""

import importlib.util
import random
from typing import NamedTuple

import torch
import triton

TYPES = {
    "int8": torch.int8, "uint8": torch.uint8, "int16": torch.int16, "int32": torch.int32, "int64": torch.int64,
    "float16": torch.float16, "bfloat16": torch.bfloat16, "float32": torch.float32, "float64": torch.float64,
}  # fmt: skip
FLOATS = [name for name in TYPES if "float" in name]
NAMES = {dtype: name for name, dtype in TYPES.items()}


class Value(NamedTuple):
    text: str
    tensor: torch.Tensor


def unsigned_less(a, b):
    return (a < b) ^ (a < 0) ^ (b < 0)


def shift_of(b):
    return b & 8 * b.element_size() - 1


# Operations on two values of one type that torch computes bit for bit.
EXACT = {
    "({a} + {b})": torch.add,
    "({a} - {b})": torch.sub,
    "({a} * {b})": torch.mul,
    "({a} * 3 + {b})": lambda a, b: a * 3 + b,
    "({a} + 1)": lambda a, b: a + 1,
    "tl.minimum({a}, {b})": torch.minimum,
    "tl.maximum({a}, {b})": torch.maximum,
    "tl.minimum(tl.maximum({a}, 1), 5)": lambda a, b: a.clamp(1, 5),
    "tl.abs({a})": lambda a, b: a.abs(),
    "(-{a})": lambda a, b: -a,
    "tl.where({a} < {b}, {b}, {a} + {a})": lambda a, b: torch.where(a < b, b, a + a),
    "tl.where(({a} >= 2) | ({b} == 1), {a}, {b})": lambda a, b: torch.where((a >= 2) | (b == 1), a, b),
    "({a} != {b})": torch.ne,
}
INTEGER = {
    "({a} & {b})": torch.bitwise_and,
    "({a} | ~{b})": lambda a, b: a | ~b,
    "({a} ^ {b})": torch.bitwise_xor,
    "({a} << ({b} & {top}))": lambda a, b: a << shift_of(b),
    "({a} >> ({b} & {top}))": lambda a, b: a >> shift_of(b),
    "(({a} >> 3) & 7)": lambda a, b: a >> 3 & 7,
    "({a} // (({b} & 126) + 1))": lambda a, b: torch.div(a, (b & 126) + 1, rounding_mode="trunc"),
    "({a} % tl.maximum({b}, 1).to({b}.dtype))": lambda a, b: torch.fmod(a, b.clamp(min=1)),
    "({a} // 7)": lambda a, b: torch.div(a, 7, rounding_mode="trunc"),
    "({a}.to(tl.uint{bits}) < {b}.to(tl.uint{bits}))": unsigned_less,
}
# Operations on fp32 or fp64 that end a chain, since they may differ in the last places.
ROUNDED = {
    "tl.exp({a})": lambda a, b: a.exp(),
    "tl.exp2({a})": lambda a, b: a.exp2(),
    "tl.log(tl.abs({a}))": lambda a, b: a.abs().log(),
    "tl.log2(tl.abs({a}))": lambda a, b: a.abs().log2(),
    "tl.sqrt(tl.abs({a}))": lambda a, b: a.abs().sqrt(),
    "tl.rsqrt(tl.abs({a}))": lambda a, b: a.abs().rsqrt(),
    "tl.sin({a})": lambda a, b: a.sin(),
    "tl.cos({a})": lambda a, b: a.cos(),
    "tl.erf({a})": lambda a, b: a.erf(),
    "tl.sigmoid({a})": lambda a, b: a.sigmoid(),
    "tl.floor({a})": lambda a, b: a.floor(),
    "tl.ceil({a})": lambda a, b: a.ceil(),
    "tl.fma({a}, {b}, {a})": lambda a, b: (a.double() * b + a).to(a.dtype),
    "({a} / {b})": torch.div,
    "libdevice.tanh({a})": lambda a, b: a.tanh(),
    "libdevice.atan2({a}, {b} + 0.0625)": lambda a, b: (a).atan2(b + 0.0625),
    "libdevice.pow(tl.abs({a}), {b})": lambda a, b: a.abs().pow(b),
    "libdevice.log1p(tl.abs({a}))": lambda a, b: a.abs().log1p(),
}
REDUCTIONS = {
    "tl.sum({x}, {axis})": lambda x, axis: x.sum(axis),
    "tl.max({x}, {axis})": lambda x, axis: x.amax(axis),
    "tl.min({x}, {axis})": lambda x, axis: x.amin(axis),
    "tl.argmax({x}, {axis})": lambda x, axis: x.argmax(axis),
    "tl.argmin({x}, {axis})": lambda x, axis: x.argmin(axis),
    "tl.cumsum({x}, {axis})": lambda x, axis: x.cumsum(axis),
    "tl.cumsum({x}, {axis}, reverse=True)": lambda x, axis: x.flip(axis).cumsum(axis).flip(axis),
    "tl.flip({x}, {axis})": lambda x, axis: x.flip(axis),
    "tl.trans({x})": lambda x, axis: x.T,
    "tl.gather({x}, {x}.to(tl.int32) & 1, {axis})": lambda x, axis: x.gather(axis, x.long() & 1),
}


class Kernel:
    def __init__(self, seed):
        self.random, self.generator = random.Random(seed), torch.Generator().manual_seed(seed)
        self.lines, self.arguments, self.checks = [], [], []
        self.options = {"num_warps": self.random.choice([1, 2, 4, 4, 8]), "enable_fp_fusion": False}

    def pointer(self, tensor):
        self.arguments.append(tensor)
        return f"p{len(self.arguments) - 1}"

    def offsets(self, shape, strides=None):
        strides = strides or torch.empty(shape).stride()
        axes = {0: [], 1: [""], 2: ["[:, None]", "[None, :]"]}[len(shape)]
        terms = [f"tl.arange(0, {n}){axis} * {step}" for n, axis, step in zip(shape, axes, strides, strict=True)]
        return " + ".join(["0", *terms])

    def bind(self, text, tensor):
        self.lines.append(f"x{len(self.lines)} = {text}")
        return Value(f"x{len(self.lines) - 1}", tensor)

    def load(self, tensor):
        return self.bind(f"tl.load({self.pointer(tensor)} + ({self.offsets(tensor.shape, tensor.stride())}))", tensor)

    def store(self, value, tolerance=0):
        out = torch.full(value.tensor.shape, 85).to(value.tensor.dtype)
        self.lines.append(f"tl.store({self.pointer(out)} + ({self.offsets(out.shape)}), {value.text})")
        self.checks.append((len(self.lines), out, value.tensor, tolerance))

    def cast(self, value, name):
        return self.bind(f"{value.text}.to(tl.{name})", value.tensor.to(TYPES[name]))

    def small(self, name, *shape, limit=4):
        """Whole numbers, whose sums are exact in any order."""
        return torch.randint(0 if name == "uint8" else -limit, limit, shape, generator=self.generator).to(TYPES[name])

    def any(self, name, *shape):
        if name in FLOATS:
            return torch.randn(shape, generator=self.generator, dtype=torch.float64).mul(2).to(TYPES[name])
        bits = torch.randint(-(2**63), 2**63 - 1, shape, generator=self.generator)
        return (bits >> torch.randint(0, 64, shape, generator=self.generator)).to(TYPES[name])

    def apply(self, table, a, b):
        template, function = self.random.choice(list(table.items()))
        bits, dtype = 8 * a.tensor.element_size(), a.tensor.dtype
        text = template.format(a=a.text, b=b.text, bits=bits, top=bits - 1)
        return self.bind(f"{text}.to(tl.{NAMES[dtype]})", function(a.tensor, b.tensor).to(dtype))

    def run(self, folder):
        parameters = ", ".join(f"p{n}" for n in range(len(self.arguments)))
        header = "import triton\nimport triton.language as tl\nfrom triton.language.extra import libdevice\n"
        path = folder / "random_kernel.py"
        path.write_text("\n    ".join([f"{header}@triton.jit\ndef kernel({parameters}):", *self.lines]) + "\n")
        spec = importlib.util.spec_from_file_location("random_kernel", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        module.kernel[(1,)](*self.arguments, **self.options)
        for line, got, expected, tolerance in self.checks:
            where = "\n".join(self.lines[max(0, line - 9) : line])
            torch.testing.assert_close(
                got,
                expected,
                rtol=tolerance,
                atol=tolerance,
                equal_nan=True,
                msg=lambda text: f"{text}\n{where}",  # noqa: B023
            )


def elementwise(k, arch):
    """Chains on every type. A 0-d value is the same in all lanes, so it reaches the scalar unit."""
    for name in TYPES:
        shape = k.random.choice([(), (), (64,), (128 * k.options["num_warps"],)])
        values = [k.load(k.any(name, *shape)) for _ in range(2)]
        for _ in range(4):
            table = EXACT if name in FLOATS else EXACT | INTEGER
            values.append(k.apply(table, values[-1], k.random.choice(values[:-1])))
        k.store(values[-2])
        k.store(values[-1])
        if name in FLOATS:
            wide = "float64" if name == "float64" else "float32"
            for _ in range(2):
                k.store(
                    k.apply(ROUNDED, k.cast(values[0], wide), k.cast(values[1], wide)),
                    1e-12 if name == "float64" else 1e-5,
                )
        # torch rounds to 16-bit floats through fp32, and a negative float has no unsigned value.
        targets = [t for t in TYPES if name not in FLOATS or t != "uint8"]
        if values[0].tensor.element_size() > 2 and name != "float32":
            targets = [t for t in targets if "float16" not in t]
        k.store(k.cast(values[0], k.random.choice(targets)))


def reductions(k, arch):
    for name in k.random.sample(list(TYPES), 4):
        shape = k.random.choice([(2, 64), (4, 32), (16, 16), (32, 8), (64, 4), (8, 64)])
        x = k.load(k.small(name, *shape))
        for template, function in k.random.sample(list(REDUCTIONS.items()), 2):
            axis = k.random.randrange(2)
            k.store(k.bind(template.format(x=x.text, axis=axis), function(x.tensor.float(), axis).float()))


def dots(k, arch):
    fp8 = (
        [torch.float8_e4m3fnuz, torch.float8_e5m2fnuz] if arch == "gfx942" else [torch.float8_e4m3fn, torch.float8_e5m2]
    )
    kinds = [torch.float16, torch.bfloat16, torch.float32, torch.int8, torch.float64, *fp8[arch == "gfx90a" :]]
    for dtype in k.random.sample(kinds, 3):
        m, n = (k.random.choice([4, 16, 32, 64]) for _ in range(2))
        depth = k.random.choice([32, 64, 128] if dtype.itemsize == 1 else [16, 32, 64] if dtype.itemsize == 2 else [16])
        a, b = (
            k.load(
                k.small("float32", *shape).to(dtype)
                if k.random.random() < 0.5
                else k.small("float32", *shape[::-1]).to(dtype).T
            )
            for shape in ((m, depth), (depth, n))
        )
        result = {torch.int8: "int32", torch.float64: "float64"}.get(dtype, "float32")
        precision = k.random.choice(["ieee", "tf32"]) if arch == "gfx942" and dtype == torch.float32 else "ieee"
        c = k.load(k.small(result, m, n))
        text = f"tl.dot({a.text}, {b.text}, {c.text}, input_precision={precision!r}, out_dtype=tl.{result})"
        k.store(k.bind(text, a.tensor.double() @ b.tensor.double() + c.tensor))


def atomics(k, arch):
    """Many lanes hit few cells. Exchanges get a cell each, so that what they return is defined."""
    combine = {"add": "sum", "max": "amax", "min": "amin"}
    for _ in range(5):
        action = k.random.choice(["add", "add", "max", "min", "and", "or", "xor", "xchg", "cas"])
        if action == "xchg" and triton.__version__.startswith("3.8"):  # which fails to compile it as a buffer atomic
            action = "cas"
        names = {"add": ["int32", "int64", *FLOATS], "max": ["int32", "int64", "float32"]}
        name = k.random.choice(names.get(action.replace("min", "max"), ["int32", "int64"]))
        cells = k.small(name, 128)
        values = k.small(name, 128)
        if action in ("max", "min") and name != "float32":
            # On gfx9, stock Triton first combines a wave's operands as unsigned numbers, which is wrong below zero.
            values = values.abs()
        before, pointer, x = cells.clone(), k.pointer(cells), k.load(values)
        semantics = f"sem={k.random.choice(['relaxed', 'acq_rel'])!r}"
        if action in combine:
            index, mask = k.load(k.small("uint8", 128, limit=24)), x.tensor != 1
            k.lines.append(f"tl.atomic_{action}({pointer} + {index.text}, {x.text}, {x.text} != 1, {semantics})")
            after = before.scatter_reduce(0, index.tensor[mask].long(), x.tensor[mask], combine[action])
        else:
            expected = f"{x.text} & 1, " if action == "cas" else ""
            k.store(
                k.bind(f"tl.atomic_{action}({pointer} + tl.arange(0, 128), {expected}{x.text}, {semantics})", before)
            )
            after = {
                "and": before & x.tensor, "or": before | x.tensor, "xor": before ^ x.tensor, "xchg": x.tensor,
                "cas": torch.where(before == x.tensor & 1, x.tensor, before),
            }[action]  # fmt: skip
        k.checks.append((len(k.lines), cells, after, 0))


FAMILIES = {family.__name__: family for family in (elementwise, reductions, dots, atomics)}
