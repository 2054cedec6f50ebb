"""The choices that make one random kernel. The first option of each is the simplest; repeats are weights."""

from dataclasses import dataclass, field, fields, replace

import torch

DOTS = ("left", "right", "left_transposed", "twice", "softmax")
SCATTERS = ("store", "add", "max", "min")
FP8 = ("float8_e4m3fn", "float8_e5m2")


def one_of(*options, usually=1):
    return field(default=options[0], metadata={"options": (options[0],) * usually + options[1:]})


@dataclass(frozen=True, repr=False)
class Spec:
    arch: str = one_of("gfx1250", "gfx950", "gfx950", "gfx942", "gfx90a", usually=3)
    mode: str = one_of("force", "auto", "auto", "fast", "fast", usually=6)
    # Any but the first is `auto` with a recipe that names this form.
    ring: str = one_of(
        "as planned", "plain", "single", "turns", "early", "early", "ahead", "ping-pong", "early ping-pong", usually=6
    )
    engine: str = one_of("any", "registers", "registers", "dma", "dma", "lanes", usually=8)
    depth: int = one_of(0, 2, 3, 5, usually=3)
    # The recipe of another binary that a launch of the same kernel might get.
    sibling: str = one_of("none", "full", "stock", "one wave", "two waves", "all waves", usually=2)
    warps: int = one_of(4, 1, 2, 8, usually=2)
    stages: int = one_of(2, 1, 3, 4)
    form: str = one_of("pointers", "view", "view", "descriptor", "host descriptor", "tile", usually=10)
    use: str = one_of(
        *DOTS * 4, *("softmax",) * 3, *("hash",) * 7, *("previous", "sum", "copy") * 2, *("store",) * 5, *SCATTERS[1:]
    )
    dtype: str = one_of(
        "float16", "bfloat16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64", *FP8, usually=5
    )
    rows: int = one_of(16, 32, 32, 64, 64, 128, 128, 8, 4, 2, 1)
    columns: int = one_of(32, 64, 64, 16, 128, 256, 8, 4, 2)
    transposed: bool = one_of(False, True, usually=2)
    reshaped: bool = one_of(False, True, usually=7)  # Loaded as [2, rows / 2, columns].
    pieces: int = one_of(1, 2, usually=5)

    walk: str = one_of("columns", "rows")
    loop: str = one_of(
        "offsets", "count", "count", "from", "backward", "while", "wide", "staged", "unrolled", "counter", "loaded",
        "reduced", "split", "pages", "walked pages", "none", usually=3,
    )  # fmt: skip
    around: str = one_of("nothing", "nested", "nested twice", "persistent", "flattened", "if", "return", usually=6)
    branch: str = one_of("none", "if", "else", "loaded", usually=10)
    carried: bool = one_of(False, True)
    hoisted: bool = one_of(True, False, usually=3)

    index: str = one_of("int32", "int64", "int64", "int16", "int8", "uint8", "uint16", "uint32", "uint64", usually=6)
    index_load: str = one_of("1d", "2d", "broadcast", "scalar", usually=4)
    arithmetic: str = one_of(
        "none", "divide", "wrap", "select", "clamp", "shift", "subtract", "lookup", "float", "narrow", "scan", usually=6
    )
    after_expand: bool = one_of(False, True)
    widened: bool = one_of(False, True, usually=2)

    page: int = one_of(0, 1, 4, 8, 16, 16, 24, 64, usually=7)
    page_at_run_time: bool = one_of(False, True, usually=2)
    slots: bool = one_of(False, True, usually=2)  # (page * P + slot) * s1, and not page * s0 + slot * s1
    shift: str = one_of("none", "any", "whole pages", usually=3)
    ragged_start: bool = one_of(False, True)
    tall: bool = one_of(False, True, usually=4)  # Row numbers lie on both sides of 65536.
    stride: str = one_of("aligned", "constant", "any", "quads", "hinted", usually=10)
    misaligned_base: bool = one_of(False, True, usually=24)
    table: str = one_of("small", "over 2 GiB", "over 4 GiB", usually=3)
    base: str = one_of("argument", "integer", "integer rows", "chosen", "chosen by row", usually=9)
    offsets: str = one_of("as computed", "uint32", "int16", "uint16", usually=9)  # their type, once they are summed
    order: str = one_of("left to right", "offsets first", "columns first")
    column: str = one_of(
        "plain", "head", "drifting", "wrapped", "every other", "halo", "halo", "in pairs", "in groups", usually=14
    )

    row_mask: str = one_of("none", "bound", "bound", "sentinel", "negative", "loaded", "window", "bound and negative")
    column_mask: str = one_of("none", "bound", "shrinking", "window", usually=3)
    extra_mask: str = one_of("none", "scalar", "triangle", "either", usually=14)
    spelling: str = one_of("<", "<=", ">", "difference", "not", "unsigned", usually=6)  # of a bound
    ragged_columns: bool = one_of(False, True, usually=2)
    other: str = one_of("0", "None", "None", "1", "-inf", "nan", "scalar", "by row", "by column", usually=7)
    hint: str = one_of("none", ".cg", ".ca", "evict_first", "evict_last", "volatile", usually=20)

    partner: str = one_of("in loop", "masked", "before loop", "gathered", "descriptor", usually=2)
    convert: str = one_of("none", "cast", "scale", "row scale", "masked scale", "block scale", usually=3)
    epilogue: str = one_of("dense", "same mask", "other mask", "scatter", "reduced", usually=2)
    clobber: str = one_of("nothing", "table", "index", usually=8)
    clobber_at: str = one_of("in loop", "start", "before loop", "after loop")
    rough: bool = one_of(False, True)  # Arithmetic that rounds, so that its order and its fusing show in the bits.
    queries: str = one_of("all", "masked", "masked but stored")  # of a softmax
    sharp: bool = one_of(False, True)  # Scores so far apart that some weights are denormal.
    seed: int = one_of(*range(64))
    bias: str = one_of("none", "vector", "gathered", "of the table", usually=4)  # loaded after a dot's loop

    def __repr__(self):
        changed = (f.name for f in fields(self) if getattr(self, f.name) != f.default)
        return f"Spec({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"

    @property
    def element(self):
        return getattr(torch, self.dtype)

    @property
    def described(self):
        return self.form.endswith("descriptor")

    @property
    def scatters(self):
        return self.use in SCATTERS

    @property
    def has_ragged_start(self):
        """Whether `lo` may be any number, and not only a multiple of 16."""
        return self.ragged_start if self.walk == "rows" else self.ragged_columns

    @property
    def rows_survive(self):
        """Whether each row of the table stays one row, or one column, of the result."""
        keeps = {"left": not self.transposed, "right": self.transposed, "left_transposed": self.transposed}
        return self.walk == "columns" and self.hoisted and keeps.get(self.use, self.use in ("hash", "previous"))

    @property
    def needs_distinct_rows(self):
        return self.use == "store" or self.epilogue == "scatter"

    def consistent(self):
        """The nearest choices that make a kernel with one defined result."""
        spec = self
        for applies, changes in _RULES:
            if applies(spec):
                spec = replace(spec, **changes)
        while spec.rows * spec.columns * spec.element.itemsize > 4096 * spec.warps:  # the simulator's time
            spec = replace(
                spec, **{(side := "rows" if spec.rows > spec.columns else "columns"): getattr(spec, side) // 2}
            )
        return replace(spec, page=spec.rows) if spec.index_load == "scalar" else spec


OPTIONS = {f.name: f.metadata["options"] for f in fields(Spec)}

_WHOLE_ROWS = dict(slots=True, index_load="1d", after_expand=False, extra_mask="none", hint="none", transposed=False)
_ONE_DOT = dict(warps=8, convert="none", branch="none", pieces=1, clobber="nothing", other="0", reshaped=False)
_RULES = [
    (lambda s: s.ring != "as planned" and s.mode == "force", dict(mode="auto")),
    (lambda s: s.mode == "force", dict(depth=0)),
    (lambda s: s.around == "nested twice", dict(stages=1)),  # Stock's own ring does not wrap in so deep a nest.
    (lambda s: s.around == "nested twice" and s.loop == "staged", dict(loop="count")),
    (lambda s: s.ring == "turns", dict(engine="registers", pieces=2, branch="none")),
    (lambda s: s.ring == "turns" and s.use not in DOTS, dict(use="softmax")),
    (lambda s: s.ring == "ahead", dict(arch="gfx1250", engine="any", branch="none", other="0")),
    (lambda s: s.ring == "ahead" and s.use not in DOTS, dict(use="softmax")),
    (lambda s: s.ring == "ahead" and s.dtype not in ("bfloat16", "float32", "int8", *FP8), dict(dtype="float16")),
    (lambda s: s.ring.endswith("ping-pong"), _ONE_DOT),
    (lambda s: s.ring.endswith("ping-pong") and s.use not in DOTS[:3], dict(use="left")),
    (lambda s: s.ring.endswith("ping-pong") and s.dtype not in ("bfloat16", "int8", *FP8), dict(dtype="float16")),
    (lambda s: s.ring.endswith("ping-pong") and s.partner == "before loop", dict(partner="masked")),
    (lambda s: s.index_load == "scalar" and (s.form != "pointers" or s.use == "store"), dict(index_load="1d")),
    (
        lambda s: s.index_load == "scalar",
        dict(walk="rows", page=16, page_at_run_time=False, shift="none", after_expand=False),
    ),
    (lambda s: s.index_load == "scalar" and s.arithmetic in ("lookup", "select", "scan"), dict(arithmetic="none")),
    (lambda s: s.scatters, dict(pieces=1, clobber="nothing", column="plain", other="0", hint="none")),
    (lambda s: s.use == "store" and s.seed % 8, dict(arch="gfx1250")),  # the one target that scatters by DMA
    (lambda s: s.scatters and s.form == "tile", dict(form="pointers")),
    (lambda s: s.scatters and s.described, dict(use="store")),
    (lambda s: s.use in ("max", "min"), dict(form="view")),
    (lambda s: s.use in SCATTERS[1:] and s.dtype not in ("float32", "int32", "int64"), dict(dtype="float32")),
    (lambda s: s.use in DOTS and s.rows < 16, dict(rows=16)),
    (lambda s: s.use in DOTS and s.columns < 16, dict(columns=16)),
    (lambda s: s.form != "pointers", _WHOLE_ROWS),
    (lambda s: s.form == "tile" or s.described or (s.walk == "columns" and s.seed % 3), dict(page=0)),
    (lambda s: not s.page, dict(slots=False, page_at_run_time=False)),
    (lambda s: s.walk == "columns", dict(shift="none")),
    (lambda s: s.slots and s.table == "over 4 GiB", dict(table="over 2 GiB")),
    (lambda s: s.slots and s.stride == "constant", dict(stride="aligned")),
    (lambda s: s.page or s.form == "tile" or s.arithmetic == "narrow" or s.clobber != "nothing", dict(tall=False)),
    (lambda s: s.table == "over 4 GiB", dict(tall=False)),
    (lambda s: s.tall and s.index[-2:] not in ("32", "64"), dict(index="int32")),
    (lambda s: s.tall and s.epilogue == "scatter", dict(epilogue="same mask")),
    (lambda s: s.form != "pointers" and s.column not in ("head", "drifting"), dict(column="plain")),
    (lambda s: s.form != "pointers" and s.other == "None", dict(other="0")),
    (lambda s: s.form == "view", dict(column_mask="bound")),
    (lambda s: s.form == "view" and s.stride == "hinted", dict(stride="quads")),
    (lambda s: s.form == "tile", dict(row_mask="none", other="0", index="int32", epilogue="dense", widened=False)),
    (lambda s: s.form == "tile" and s.table == "over 4 GiB", dict(table="over 2 GiB")),
    (
        lambda s: s.described,
        dict(index="int32", widened=False, stride="aligned", misaligned_base=False, other="0", arithmetic="none")
        | dict(column_mask="bound", row_mask="negative"),
    ),
    (lambda s: s.described and s.element.itemsize == 8, dict(dtype="int32")),
    (lambda s: s.described and s.rows < 8, dict(rows=8)),
    (lambda s: s.described and s.columns < 32, dict(columns=32)),
    (lambda s: s.form == "pointers" and s.table == "over 4 GiB", dict(widened=True)),
    (lambda s: s.stride == "constant" and s.table == "over 4 GiB", dict(stride="aligned")),
    (lambda s: s.index_load == "broadcast", dict(after_expand=False)),
    (lambda s: not s.rows_survive or s.page or s.index_load != "1d" or s.after_expand, dict(epilogue="dense")),
    (lambda s: s.epilogue == "scatter" and (s.extra_mask == "either" or s.clobber == "index"), dict(epilogue="dense")),
    (lambda s: s.needs_distinct_rows and s.index.endswith("int8"), dict(index="int16")),
    (lambda s: s.index.startswith("u") and "negative" in s.row_mask, dict(row_mask="sentinel")),
    (lambda s: s.index.startswith("u") and s.arithmetic == "subtract", dict(arithmetic="shift")),
    (lambda s: s.index in ("uint32", "uint64") and s.form == "pointers" and s.seed % 2, dict(widened=True)),
    (lambda s: s.extra_mask == "either" and s.row_mask != "none", dict(extra_mask="triangle")),
    (lambda s: s.other in ("-inf", "nan") and (s.dtype in FP8 or "int" in s.dtype), dict(other="1")),
    (lambda s: s.other in ("scalar", "by row", "by column") and s.dtype in FP8, dict(other="1")),
    (lambda s: s.use not in DOTS, dict(partner="in loop", convert="none")),
    (lambda s: s.use in DOTS and s.dtype in ("float64", "uint8", "int16", "int32", "int64"), dict(convert="scale")),
    (lambda s: s.use in ("twice", "softmax") and s.element.itemsize == 1 and s.convert == "none", dict(convert="cast")),
    (lambda s: s.form == "host descriptor", dict(column="plain")),
    (lambda s: s.form != "pointers" or s.scatters or s.transposed or s.rows < 4, dict(reshaped=False)),
    (lambda s: s.index_load != "1d" or s.after_expand or s.extra_mask != "none", dict(reshaped=False)),
    (lambda s: s.reshaped, dict(carried=False, column="plain", other="0")),
    (lambda s: s.arithmetic == "scan" and (s.index_load != "1d" or s.after_expand), dict(arithmetic="none")),
    (lambda s: s.use == "copy", dict(pieces=1)),
    (lambda s: s.form != "pointers" or s.reshaped or s.scatters, dict(offsets="as computed")),
    (lambda s: s.form == "host descriptor" or s.scatters or s.clobber == "table", dict(base="argument")),
    (lambda s: s.base.endswith(("row", "rows")) and (s.form != "pointers" or s.reshaped), dict(base="integer")),
    (lambda s: s.table == "over 4 GiB" or s.tall, dict(offsets="as computed")),
    (
        lambda s: "16" in s.offsets and (s.page or s.columns > 32 or s.needs_distinct_rows),
        dict(offsets="uint32"),
    ),
    (lambda s: s.offsets != "as computed", dict(carried=False)),
    (lambda s: s.use not in (*DOTS, "sum") or (s.dtype == "int8" and s.convert == "none"), dict(rough=False)),
    (lambda s: s.arch == "gfx1250" and (s.described or s.partner == "descriptor"), dict(rough=False)),  # see _reference
    (lambda s: s.use != "softmax" or not s.rough, dict(queries="all", sharp=False)),
    (lambda s: s.use not in DOTS, dict(bias="none")),
    (lambda s: s.queries != "all", dict(epilogue="dense")),
]
