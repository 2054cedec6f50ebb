"""Writes the Triton source of a Spec.

The kernel walks tiles of ROWS x COLUMNS, either along the columns of fixed rows or along a list of row indices. `at` is
how far it has come, `i` holds the indices as loaded, `row` the table's rows, and `x` the tile.
"""

import textwrap

from support.fuzzing.spec import DOTS, FP8

PARTNER = 32  # The free dimension of a dot's other operand.
TILE_ROWS = 32  # The rows of the tile that the "tile" form picks from.
SECTION = 2**15  # Elements of Out for each pass of the outer loop, or each step of a copy.
MOST_STEPS = 6
TENSORS = "T, Near, Same, Idx, SameIdx, Lookup, Keep, W, WIdx, Scale, Ends, Out"
_LOAD = "pointer, mask=None, other=None, cache_modifier: tl.constexpr = 0, eviction_policy: tl.constexpr = 0"
_SOFTMAX_STARTS = ('float("-inf")', 0.0), ('float("-inf")', 1.0), (-1e30, 0.0), (-1.5, 1.0), (-1.5, 0.3)
SCALARS = "first, s0, s1, n, K, lo, n_rows, limit, s_idx, passes, flag, fill, page"


def constant_stride(spec):
    return span(spec) * max(spec.page, 1)


def span(spec):
    """No column that the kernel can reach lies this far from the start of its row."""
    steps = MOST_STEPS + 2 if spec.walk == "columns" else 2
    return (steps + 3) * max(spec.columns, 16) * (2 if spec.column == "every other" else 1)


def source(spec, pinned=False):
    """With `pinned`, loads are volatile, so that LLVM neither drops one nor sinks it into a branch."""
    unspecialized = ["n", "n_rows", "limit", "passes", "flag", "fill"]
    unspecialized += ["K"] * spec.ragged_columns + ["lo"] * spec.has_ragged_start + ["page"]
    unspecialized += ["s0", "s1"] * (spec.stride not in ("aligned", "constant"))
    host = ", desc" * (spec.form == "host descriptor")
    head = [f"@triton.jit(do_not_specialize={unspecialized})", f"def kernel({TENSORS}, {SCALARS}{host}):"]
    body = "\n".join(_in(_Writer(spec).body()))
    pin = [
        "",
        "",
        "@triton.jit",
        f"def load({_LOAD}):",
        "    return tl.load(pointer, mask, other, cache_modifier='.cv', volatile=True)",
    ]
    body = body.replace(", volatile=True", "").replace("tl.load(", "load(") if pinned else body
    return "\n".join(["import triton", "import triton.language as tl", *pin * pinned, "", "", *head, body, ""])


def _in(lines):
    return textwrap.indent("\n".join(lines), "    ").split("\n")


class _Writer:
    def __init__(self, spec):
        self.spec = spec
        self.by_row, self.by_column = ("[None, :]", "[:, None]") if spec.transposed else ("[:, None]", "[None, :]")
        self.shape = (spec.columns, spec.rows) if spec.transposed else (spec.rows, spec.columns)
        self.walks_rows = spec.walk == "rows"
        self.step, self.end = (spec.rows, "n") if self.walks_rows else (spec.columns, "K")
        self.hoists = spec.hoisted and not self.walks_rows
        self.carries_tile = (
            spec.carried and self.hoists and spec.form == "pointers" and spec.column in ("plain", "head")
        )
        self.carries_list = spec.carried and self.walks_rows and not spec.page and spec.index_load == "1d"
        self.page = "page" if spec.page_at_run_time else max(spec.page, 1)
        self.shift = {"none": "", "any": "lo + ", "whole pages": f"lo // {self.page} * {self.page} + "}[spec.shift]
        self.flat = spec.index_load in ("1d", "scalar") and not spec.after_expand  # Whether `row` and `ok` are 1-D.

    def body(self):
        spec = self.spec
        lines = ["pid = tl.program_id(0)", f"rm, rc = tl.arange(0, {spec.rows}), tl.arange(0, {spec.columns})"]
        lines += ["s0, s1 = s0 * 4, s1 * 4"] * (spec.stride == "quads")
        lines += [f"S0: tl.constexpr = {constant_stride(spec)}"] * (spec.stride == "constant")
        work, programs = self.one_pass(), "tl.num_programs(0)"
        return (
            lines
            + {
                "nothing": ["part = pid", *work],
                "nested": ["for part in range(passes):", *_in(work)],
                "nested twice": [
                    "for outer in range(0, passes * 16, 16):",
                    "    for inner in range(0, flag + 1, 16):",
                    *_in(_in(["part = outer // 16 + inner", *work])),
                ],
                "persistent": [f"for part in range(pid, passes, {programs}):", *_in(work)],
                "flattened": [f"for part in tl.range(pid, passes, {programs}, flatten=True):", *_in(work)],
                "if": ["part = pid", "if part < passes:", *_in(work)],
                "return": ["part = pid", "if part >= passes:", "    return", *work],
            }[spec.around]
        )

    def one_pass(self):
        spec = self.spec
        header, start, advance = self.loop()
        head = f" + part % 2 * {max(spec.columns, 16)}" * (spec.column == "head")
        before = [*self.clobber("start", "0"), f"base = {self.table()} + first{head}"]
        inside, steps = [], []
        if spec.form == "descriptor":
            before += [f"desc = tl.make_tensor_descriptor(base, [n_rows, K], [s0, 1], [1, {spec.columns}])"]
        if self.carries_list:
            before += [f"pi = Idx + part * s_idx + {self.shift}{start} + rm"]
            steps += [f"pi += {advance}"]
        (before if self.hoists else inside).extend(self.indices())
        if self.carries_tile:
            before += [f"p = {self.pointers(f'({start} + rc)')}"]
            steps += [f"p += {advance}"]
        before += [*self.clobber("before loop", "0"), *self.accumulator()]
        inside += self.scatter() if spec.scatters else self.branch()
        inside += [*self.clobber("in loop", "at"), *steps]
        if spec.loop == "none":
            looped = ["at = 0", *inside]
        elif spec.loop.endswith("pages"):
            *outside, outer, inner, first, last = header
            looped = [*outside, outer, *_in([inner, *_in([first, *inside]), last])]
        else:
            outside = [line for line in header if not line.startswith(" ")]
            own = [line.strip() for line in header if line.startswith(" ")]
            first, last = ([], own) if spec.loop in ("while", "counter") else (own, [])
            looped = [*outside, *_in([*first, *inside, *last])]
        return [*before, *looped, *self.clobber("after loop", "0"), *self.epilogue()]

    def table(self):
        """`Near` is a small storage, from whose pointer only an integer or a choice leads to the table."""
        return {
            "integer": "tl.multiple_of((Near.to(tl.int64) + ((T.to(tl.int64) - Near.to(tl.int64)) ^ (passes >> 8)))"
            f".to(T.dtype), {1 if self.spec.misaligned_base else 16})",
            "chosen": "tl.where(passes > 0, T, Near)",
        }.get(self.spec.base, "T")

    def loop(self):
        """The loop's header, the first value of `at`, and what each iteration adds to it."""
        end, step = self.end, self.step
        count = f"tl.cdiv({end}, {step})"
        pages = f"for t in range(tl.cdiv({end}, 2 * {step})):", "for u in range(2):"
        return {
            "offsets": ([f"for at in range(0, {end}, {step}):"], "0", step),
            "count": ([f"for t in range({count}):", f" at = t * {step}"], "0", step),
            "from": ([f"for at in range(lo, {end}, {step}):"], "lo", step),
            "backward": (
                [f"for t in range({count} - 1, -1, -1):", f" at = t * {step}"],
                f"({count} - 1) * {step}",
                -step,
            ),
            "while": (["at = 0", f"while at < {end}:", f" at += {step}"], "0", step),
            "wide": ([f"for at in range(0, {end}.to(tl.int64), {step}):"], "0", step),
            "staged": ([f"for at in tl.range(0, {end}, {step}, num_stages=3):"], "0", step),
            "unrolled": ([f"for at in tl.range(0, {end}, {step}, loop_unroll_factor=2):"], "0", step),
            "counter": (["at = 0", f"for t in range({count}):", f" at += {step}"], "0", step),
            "loaded": ([f"for at in range(0, tl.load(Ends + part), {step}):"], "0", step),
            "split": ([f"for at in range(part % 2 * {step}, {end}, 2 * {step}):"], f"part % 2 * {step}", 2 * step),
            "reduced": ([f"for at in range(0, tl.max(tl.minimum(tl.arange(0, 64) * 99, {end})), {step}):"], "0", step),
            "pages": ([*pages, f"at = (2 * t + u) * {step}", "pass"], "0", step),
            "walked pages": (["walked = 0", *pages, f"at = walked + u * {step}", f"walked += 2 * {step}"], "0", step),
            "none": ([], "0", 0),
        }[self.spec.loop]

    def indices(self):
        """Sets `i`, `row`, `offset` and, under a row mask, `ok`."""
        spec = self.spec
        lines = [f"pos = {self.shift}at + rm" if self.walks_rows else "pos = rm"]
        if spec.index_load == "2d":
            lines += [f"pos = pos{self.by_row}"]
        elif spec.index_load == "broadcast":
            lines += [f"pos = pos{self.by_row} + 0 * rc{self.by_column}"]
        below = self.below("pos", "n")
        bounded = {"bound": below, "bound and negative": below, "window": f"(pos >= lo) & {below}"}
        tests = [bounded[spec.row_mask]] if spec.row_mask in bounded else []
        pointer = "pi" if self.carries_list else "Idx + part * s_idx + pos" + f" // {self.page}" * bool(spec.page)
        mask = f", mask={tests[0]}" + ", other=0" * (spec.seed % 4 < 3) if tests and spec.seed % 8 < 7 else ""
        if spec.index_load == "scalar":
            pointer, mask, tests = f"Idx + part * s_idx + at // {self.page}", "", tests or ["rm >= 0"]
        lines += [f"i = tl.load({pointer}{mask})"]
        if spec.after_expand and spec.index_load == "1d":
            lines += [f"i, pos = i{self.by_row}, pos{self.by_row}"]
        tests += ["i >= 0"] * ("negative" in spec.row_mask) + ["i < limit"] * (spec.row_mask == "sentinel")
        tests += ["tl.load(Keep + part * s_idx + pos)"] * (spec.row_mask == "loaded")
        lines += ["ok = " + " & ".join(f"({test})" for test in tests)] if tests else []
        row = {
            "none": "i",
            "divide": "i // 2",
            "wrap": "i % n_rows.to(i.dtype)",
            "select": "tl.where(i == 0, 1, i)" if not tests else "tl.where(ok, i, 0)",
            "clamp": "tl.minimum(i, (n_rows - 1).to(i.dtype))",
            "shift": "(i >> 1) ^ 1",
            "subtract": "n_rows - i",
            "lookup": f"tl.load(Lookup + i{', mask=ok, other=0' if tests else ''})",
            "float": "(i.to(tl.float32) * 0.5).to(tl.int32)",
            "scan": "i + (tl.cumsum(pos, 0) < 0).to(i.dtype)",
            "narrow": "i.to(tl.int16)",
        }[spec.arithmetic]
        lines += [f"row = {row}"]
        if spec.widened:
            lines += ["row = row.to(tl.int64)"]
        elif spec.form == "tile" or spec.slots or (spec.stride == "constant" and spec.form == "pointers"):
            lines += ["row = row.to(tl.int32)"]
        if spec.slots:
            lines += [f"row = row * {self.page} + pos % {self.page}"]
        if spec.form == "pointers":
            offset = f"row * {self.stride}" + f" + pos % {self.page} * s1" * bool(spec.page and not spec.slots)
            hinted = spec.stride == "hinted" and self.flat
            lines += [f"offset = tl.multiple_of({offset}, 8)" if hinted else f"offset = {offset}"]
        return lines

    @property
    def stride(self):
        return "S0" if self.spec.stride == "constant" else "s1" if self.spec.slots else "s0"

    def below(self, x, bound):
        return {
            "<": f"({x} < {bound})",
            "<=": f"({x} <= {bound} - 1)",
            ">": f"({bound} > {x})",
            "difference": f"({bound} - {x} > 0)",
            "not": f"(~({x} >= {bound}))",
            "unsigned": f"({x}.to(tl.uint32) < {bound}.to(tl.uint32))",
        }[self.spec.spelling]

    def rowwise(self, name):
        return name + self.by_row * self.flat

    def pointers(self, columns):
        rows, columns = self.rowwise("offset"), columns + self.by_column
        base = {
            "integer rows": f"(base.to(tl.int64) + (rm >> 8){self.by_row}).to(T.dtype)",
            "chosen by row": f"tl.where(rm + passes > 0, base, Near){self.by_row}",
        }.get(self.spec.base, "base")
        if (type := self.spec.offsets) != "as computed":
            return f"{base} + ({rows}.to(tl.{type}) + {columns}.to(tl.{type}))"
        return {
            "left to right": f"{base} + {rows} + {columns}",
            "offsets first": f"{base} + ({rows} + {columns})",
            "columns first": f"{base} + {columns} + {rows}",
        }[self.spec.order]

    def start(self, piece):
        """The first column of a piece of the tile."""
        spec = self.spec
        terms = ["at"] * (not self.walks_rows) + [str(spec.columns)] * piece
        terms += [f"at // {self.step} % 2 * {spec.columns}"] * (spec.column == "drifting")
        terms += ["-16"] * (spec.column == "halo")
        return f"({' + '.join(terms) or 0})"

    def mask(self, start):
        spec, columns = self.spec, f"({start} + rc){self.by_column}"
        tests = [self.rowwise("ok")] * (spec.row_mask != "none")
        tests += [f"({columns} >= 0)"] * (spec.column == "halo")
        tests += {
            "none": [],
            "bound": [self.below(columns, "K")],
            "shrinking": [f"(rc{self.by_column} < K - {start})"],
            "window": [f"({columns} >= lo)", self.below(columns, "K")],
        }[spec.column_mask]
        tests += {
            "none": [],
            "scalar": [f"(at // {self.step} != flag)"],
            "triangle": [f"(rm{self.by_row} + 16 * flag >= rc{self.by_column})"],
            "either": [f"((rm{self.by_row} < n) | (rc{self.by_column} < 16))"],
        }[spec.extra_mask]
        return " & ".join(tests)

    def access(self, piece):
        """The pointers of a piece, and its mask."""
        spec, start = self.spec, self.start(piece)
        columns = {"wrapped": f"(({start} + rc) % tl.maximum(K, 16))", "every other": f"(({start} + rc) * 2)"}
        columns |= {"in pairs": f"(({start} + rc) // 2)", "in groups": f"(({start} + rc) // 16)"}
        if self.carries_tile:
            return "p" + f" + {spec.columns}" * piece, self.mask(start)
        return self.pointers(columns.get(spec.column, f"({start} + rc)")), self.mask(start)

    def view(self, piece):
        start = self.start(piece) + " - 16" * (self.spec.seed % 4 == 3)
        return f"tl.row_view(base, (n_rows * {self.page}, K), {self.stride}, {start}, {self.spec.columns})"

    def load(self, piece):
        spec, start = self.spec, self.start(piece)
        other = {"scalar": "fill", "by row": f"rm{self.by_row} % 4", "by column": f"rc{self.by_column} % 4"}
        other = other.get(spec.other, f'float("{spec.other}")' if spec.other in ("-inf", "nan") else spec.other)
        other += ".0" * (spec.dtype in FP8 and other.isdigit())
        if spec.described:
            return [f"x = desc.gather(row, tl.cast({start}, tl.int32))"]
        if spec.form == "view":
            return [
                f"x = tl.gather({self.view(piece)}, row, 0, {'mask=ok, ' * (spec.row_mask != 'none')}other={other})"
            ]
        if spec.form == "tile":
            mask = self.mask(start)
            pointers = f"base + tl.arange(0, {TILE_ROWS})[:, None] * {self.stride} + ({start} + rc)[None, :]"
            return [
                f"whole = tl.load({pointers}{f', mask={mask}, other={other}' if mask else ''})",
                f"x = tl.gather(whole, tl.broadcast_to(row[:, None], {self.shape}), 0)",
            ]
        pointers, mask = self.access(piece)
        if spec.reshaped:
            split, rows = f".reshape(2, {spec.rows // 2})[:, :, None]", self.rowwise("")
            pointers, mask = (
                text.replace(rows, split).replace("[None, :]", "[None, None, :]") for text in (pointers, mask)
            )
            return [f"x = tl.load({pointers}{f', mask={mask}, other={other}' if mask else ''}).reshape{self.shape}"]
        hint = {"none": "", "volatile": ", volatile=True"}.get(spec.hint)
        if hint is None:
            hint = f', {"cache_modifier" if spec.hint[0] == "." else "eviction_policy"}="{spec.hint}"'
        if not mask:
            return [f"x = tl.load({pointers}{hint})"]
        if other == "None":
            return [f"x = tl.load({pointers}, mask={mask}{hint})", f"x = tl.where({mask}, x, tl.zeros_like(x))"]
        return [f"x = tl.load({pointers}, mask={mask}, other={other}{hint})"]

    def branch(self):
        spec, turn = self.spec, f"at // {self.step}"
        pieces = [line for piece in range(spec.pieces) for line in (*self.load(piece), *self.use())]
        if spec.branch == "else":
            zeros = f"x = tl.zeros({self.shape}, T.dtype.element_ty)"
            return [f"if {turn} == flag:", *_in([zeros]), "else:", *_in(self.load(0)), *self.use()]
        conditions = {"if": f"{turn} != flag", "loaded": f"tl.load(Keep + {turn})"}
        return [f"if {conditions[spec.branch]}:", *_in(pieces)] if spec.branch in conditions else pieces

    def dot_shapes(self):
        """Of the partner, and of the accumulator."""
        m, k = self.shape[::-1] if self.spec.use == "left_transposed" else self.shape
        if self.spec.use in ("twice", "softmax"):
            return [(PARTNER >> self.spec.seed % 2, k)] * 2
        return ((PARTNER, m), (PARTNER, k)) if self.spec.use == "right" else ((k, PARTNER), (m, PARTNER))

    def result_shape(self):
        return self.dot_shapes()[1] if self.spec.use in DOTS else self.shape

    def partner(self, at):
        (rows, columns), spec = self.dot_shapes()[0], self.spec
        if spec.partner == "descriptor":
            weights = f"tl.make_tensor_descriptor(W, [{self.end} + 8, {columns}], [{columns}, 1], [{rows}, {columns}])"
            return [f"w = {weights}.load([tl.cast({at}, tl.int32), 0])"]
        row = f"tl.arange(0, {rows})"
        row = f"tl.load(WIdx + {at} + {row})" if spec.partner == "gathered" else f"({at} + {row})"
        mask = f", mask={row}[:, None] < {self.end} + 8, other=0.0" * (spec.partner == "masked")
        return [f"w = tl.load(W + {row}[:, None] * {columns} + tl.arange(0, {columns})[None, :]{mask})"]

    def accumulator(self):
        spec = self.spec
        if spec.use in DOTS:
            kind = "int32" if spec.dtype == "int8" and spec.convert == "none" else "float32"
            early = self.partner("0") if spec.partner == "before loop" else []
            queries = self.result_shape()[0]
            top, total = (-4.0, 1.0) if not spec.rough else _SOFTMAX_STARTS[spec.seed // 2 % len(_SOFTMAX_STARTS)]
            state = [
                f"top, total = tl.full(({queries},), {top}, tl.float32), tl.full(({queries},), {total}, tl.float32)"
            ]
            return [*early, *state * (spec.use == "softmax"), f"acc = tl.zeros({self.result_shape()}, tl.{kind})"]
        if spec.use in ("hash", "previous"):
            previous = [f"last = tl.zeros({self.shape}, T.dtype.element_ty)"] * (spec.use == "previous")
            return [*previous, f"acc = tl.zeros({self.shape}, tl.int{max(32, spec.element.itemsize * 8)})"]
        return [f"acc = tl.zeros(({self.shape[1]},), tl.float32)"] * (spec.use == "sum")

    def use(self):
        spec, bits = self.spec, f"tl.int{self.spec.element.itemsize * 8}"
        if spec.use not in DOTS:
            return {
                "hash": [f"acc = acc * 3 + x.to({bits}, bitcast=True)"],
                "previous": [f"acc = acc * 3 + last.to({bits}, bitcast=True)", "last = x"],
                "sum": [f"acc += tl.sum(x.to(tl.float32){' * tl.load(Scale + part)' * spec.rough}, 0)"],
                "copy": [f"tl.store(Out + (part * 8 + at // {self.step}) * {SECTION} + {self.dense(self.shape)}, x)"],
            }[spec.use]
        lines = [] if spec.partner == "before loop" else self.partner("at")
        lines += {
            "none": ["y = x"],
            "cast": ["y = x.to(tl.float16)"],
            "scale": ["y = (x.to(tl.float32) * tl.load(Scale + part)).to(tl.float16)"],
            "masked scale": [
                f"scale = tl.load(Scale + at + rc + 1, mask=at + rc < {self.end}, other=2.0)",
                f"y = (x.to(tl.float32) * scale{self.by_column}).to(tl.float16)",
            ],
            "row scale": [f"y = (x.to(tl.float32) * tl.load(Scale + at + rm){self.by_row}).to(tl.float16)"],
            "block scale": [
                f"scale = tl.load(Scale + at{', mask=at % 3 != 1, other=0.0' * (spec.seed % 2)})",
                "y = (x.to(tl.float32) * scale).to(tl.float16)",
            ],
        }[spec.convert]
        if spec.use == "softmax" and spec.rough:
            lines += self.softmax()
        elif spec.use == "softmax":  # Its weights are powers of two, so that sums stay exact.
            lines += [
                "scores = tl.minimum(tl.maximum(tl.floor(tl.dot(w, tl.trans(y)) * 0.25), -4.0), 3.0)",
                "higher = tl.maximum(top, tl.max(scores, 1))",
                "decay, weights = tl.exp2(top - higher), tl.exp2(scores - higher[:, None])",
                "top, total, acc = higher, total * decay + tl.sum(weights, 1), acc * decay[:, None]",
            ]
        dot = {
            "softmax": "weights.to(y.dtype), y",
            "left": "y, w",
            "left_transposed": "tl.trans(y), w",
            "right": "w, y",
            "twice": "tl.dot(w, tl.trans(y)).to(y.dtype), y",
        }[spec.use]
        if spec.rough and spec.use != "softmax" and spec.seed % 3:
            scaled = f"tl.dot({dot}) * tl.load(Scale + at // {self.step})"
            inside = f"{self.bounded(self.result_shape()[1])}[None, :]"
            return [*lines, f"acc += {scaled if spec.seed % 3 == 1 else f'tl.where({inside}, {scaled}, 0.0)'}"]
        return [*lines, f"acc = tl.dot({dot}, acc, out_dtype=acc.dtype)"]

    def bounded(self, count):
        """A mask that is true throughout all but the loop's last iterations."""
        return self.below(f"at + tl.arange(0, {count})", self.end)

    def softmax(self):
        """As attention kernels spell it."""
        seed, inside = self.spec.seed, f"{self.bounded(self.shape[0])}[None, :]"
        inside = inside if self.spec.queries == "all" else f"{self.live_queries()} & {inside}"
        masks = [f'tl.where({inside}, scores, float("-inf"))', f'scores + tl.where({inside}, 0.0, float("-inf"))']
        guards = [
            "higher",
            'tl.where(higher > float("-inf"), higher, 0.0)',
            'tl.where(higher == float("-inf"), 0.0, higher)',
        ]
        exp = "tl.exp2" if seed % 7 < 4 else "tl.exp"
        return [
            f"scores = tl.dot(w, tl.trans(y)) * (tl.load(Scale + part) * {6.0 if self.spec.sharp else 0.1})",
            f"scores = {[*masks, masks[0], 'scores'][seed // 16]}",
            "higher = tl.maximum(top, tl.max(scores, 1))",
            f"higher = {guards[seed % 3]}",
            f"decay, weights = {exp}(top - higher), {exp}(scores - higher[:, None])",
            "top, total, acc = higher, total * decay + tl.sum(weights, 1), acc * decay[:, None]",
        ]

    def live_queries(self):
        return f"(tl.arange(0, {self.result_shape()[0]}) < flag + 9)[:, None]"

    def scatter(self):
        spec = self.spec
        lines = [f"x = tl.load(W + at * 16 + {self.dense(self.shape)})"]
        if spec.described:
            lines += [f"desc.scatter(x, row, tl.cast({self.start(0)}, tl.int32))"]
        elif spec.form == "view":
            options = f", combine={spec.use!r}" * (spec.use != "store") + ", mask=ok" * (spec.row_mask != "none")
            lines += [f"tl.scatter({self.view(0)}, row, x, 0{options})"]
        else:
            pointers, mask = self.access(0)
            lines += [f"tl.{'store' if spec.use == 'store' else 'atomic_add'}({pointers}, x, mask={mask or None})"]
        return lines if spec.branch == "none" else [f"if at // {self.step} != flag:", *_in(lines)]

    @staticmethod
    def dense(shape):
        return f"tl.arange(0, {shape[0]})[:, None] * {shape[1]} + tl.arange(0, {shape[1]})[None, :]"

    def clobber(self, place, at):
        """A store, through another argument, to what a later load reads."""
        spec = self.spec
        if spec.clobber == "nothing" or spec.clobber_at != place:
            return []
        ahead = f"{at} + {self.step}" if place == "in loop" else "0"
        if spec.clobber == "index":
            later = f"({ahead} + rm)" if self.walks_rows else "rm"
            later += f" // {spec.page}" * bool(spec.page)
            store = f"tl.store(SameIdx + (part + {int(place == 'after loop')}) * s_idx + {later}, 2)"
        else:
            columns = "rc" if self.walks_rows else f"{ahead} + rc"
            value = f"tl.full(({spec.columns},), 3, tl.float32) + part + {at} // {self.step}"
            store = f"tl.store(Same + first + tl.cast({self.stride}, tl.int64) * 2 + {columns}, {value})"
        return ["tl.debug_barrier()", store, "tl.debug_barrier()"]

    def epilogue(self):
        spec, out = self.spec, f"Out + part * {SECTION}"
        if spec.scatters or spec.use == "copy":
            return []
        if spec.use == "sum":
            return [f"tl.store({out} + tl.arange(0, {self.shape[1]}), acc)"]
        last = {"previous": self.use()[:1], "softmax": ["acc += total[:, None]"]}
        return last.get(spec.use, []) + self.bias() + self.stores(out)

    def bias(self):
        """The table's is the row that a clobber writes."""
        each = f"tl.arange(0, {self.result_shape()[1]})"
        load = {
            "vector": f"Scale + {each}, mask={each} < n, other=1.0",
            "gathered": f"Scale + tl.load(WIdx + {each}) % 16",
            "of the table": f"T + first + tl.cast({self.stride}, tl.int64) * 2 + {each} % 16",
        }.get(self.spec.bias)
        return [f"acc += tl.load({load}).to(tl.float32).to(acc.dtype)[None, :]"] if load else []

    def stores(self, out):
        spec, shape = self.spec, self.result_shape()
        axis = int(spec.use == "right" or (spec.use not in DOTS and spec.transposed))  # where the table's rows are
        by_row, by_column = ("[None, :]", "[:, None]") if axis else ("[:, None]", "[None, :]")
        kept = f"ok{by_row}" if spec.row_mask != "none" else None
        listed = f"row.to(tl.int32){by_row} * {shape[1 - axis]} + tl.arange(0, {shape[1 - axis]}){by_column}"
        live = f", mask={self.live_queries()}" * (spec.queries == "masked")
        return {
            "dense": [f"tl.store({out} + {self.dense(shape)}, acc{live})"],
            "same mask": [f"tl.store({out} + {self.dense(shape)}, acc, mask={kept})"],
            "other mask": [f"tl.store({out} + {self.dense(shape)}, acc, mask=(rm < n + 3){by_row})"],
            "reduced": [f"tl.store({out} + {self.dense(shape)}, acc + tl.sum(acc, {axis}, True), mask={kept})"],
            "scatter": [f"tl.store(Out + {listed}, acc, mask={kept})"],
        }[spec.epilogue]
