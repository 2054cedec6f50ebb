"""Writes expressions and statements as scalar `arith`, `scf` and LLVM ops, which Triton's later passes leave alone."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..ir import Builder, Module, Op, Value, bit_width, pointee, tensor_type
from ..ir.syntax import quote
from ..lowering.addresses import buffer_load
from ..planning.layout import log2
from ..symbolic import algebra as a
from ..symbolic import code
from ..symbolic.expr import ITERATIONS, STEPS, THREADS, WAVES, Expr, walk
from ..targets import Target
from . import lds
from .scalars import in_scalar_register

_LOCAL, _ALL = 1, 31  # address spaces of `ttg.barrier`
_AT_ONCE = 16
"""If an inline assembly needs more registers than a wave has, LLVM only prints an error, and makes a wrong binary."""


class Scope:
    """Emits into one block. What no iteration changes goes to the outermost scope, before the loop."""

    def __init__(self, builder: Builder, target: Target, outer: Scope | None = None) -> None:
        self.builder, self.target = builder, target
        self.values: ChainMap[Expr, Value] = outer.values.new_child() if outer else ChainMap()
        self.root: Scope = outer.root if outer else self
        self.tables: dict[Value, tuple[Value, Value]] = {}
        self.serials = itertools.count()

    def inside(self, builder: Builder, bindings: Mapping[Expr, Value] | None = None) -> Scope:
        scope = Scope(builder, self.target, self)
        scope.values.update(bindings or {})
        return scope

    def value(self, x: Expr) -> Value:
        if x not in self.values:
            home = self if x.deps & (ITERATIONS | STEPS) else self.root
            home.values[x] = home.compute(x)
        return self.values[x]

    def compute(self, x: Expr) -> Value:
        builder = self.builder
        if x.op == "load":
            return self.load(x)
        args = [self.value(arg) for arg in x.args]
        match x.op:
            case "const":
                return builder.constant(x.data, x.type)
            case "var" if x.deps == THREADS:
                thread = builder.intrinsic("llvm.amdgcn.workitem.id.x", [], "i32").result
                return builder.value("arith.andi", [thread, builder.constant(x.high, "i32")], "i32")
            case "var" if x.deps == WAVES:
                size = self.target.wave_size
                first = code.call("amdgcn.readfirstlane", "i32", a.variable("thread", THREADS, size * (x.high + 1) - 1))
                return self.value(a.low_bits(a.shift_right(first, log2(size)), x.high.bit_length()))
            case "var":
                raise AssertionError(f"{x} has no value here")
            case "value":
                value: Value = x.data.value
                return builder.value("tt.ptr_to_int", [value], "i64") if pointee(value.type) else value
            case "symbol":
                pointer = builder.value("llvm.mlir.addressof", [], "!llvm.ptr<1>", global_name=f"@{x.data}")
                return builder.value("llvm.ptrtoint", [pointer], x.type)
            case "near":
                return self.value(a.add(x.args[0], a.resize(x.args[1], "i64")))
            case "table":
                element = a.mul(x.args[0], max(x.bits // 8, 1))
                address = builder.value("arith.addi", [self.root.table(x.data.value), self.value(element)], "i32")
                return _read(builder, builder.value("llvm.inttoptr", [address], "!llvm.ptr<3>"), x.type)
            case "assume" | "hold":
                return args[0]
            case "lasting":
                is_full = self.values.get(code.IS_FULL)
                return builder.value("arith.ori", [is_full, args[0]], "i1") if is_full else args[0]
            case "call":
                return builder.intrinsic(x.data, args, x.type).result
            case "opaque":
                register = quote("=v,0" if x.deps else "=s,0")
                return builder.value("llvm.inline_asm", args, x.type, asm_string='""', constraints=register)
            case "minui" | "minsi" if x.args[1].op == "const" and x.deps & ITERATIONS and not x.deps & THREADS:
                # LLVM makes a clamp between two constants a vector instruction, and so all that follows from it.
                args[1] = self.value(code.opaque(x.args[1])) if x.type == "i32" else args[1]
            case "pointer":
                return builder.value("llvm.inttoptr", args, x.type)
            case "vector":
                result = builder.value("llvm.mlir.poison", [], x.type)
                for i, element_value in enumerate(args):
                    result = builder.value(
                        "llvm.insertelement", [result, element_value, self.value(a.const(i))], x.type
                    )
                return result
            case "element":
                return builder.value("llvm.extractelement", args, x.type)
            case "cmpi":
                return builder.value("arith.cmpi", args, "i1", predicate=f"{a.PREDICATES.index(x.data)} : i64")
        return builder.value(f"arith.{x.op}", args, x.type)

    def load(self, x: Expr) -> Value:
        if (unmasked := self.without_mask(x)) is not x:
            return self.value(unmasked)
        source, mask = self.value(code.pointer(x.args[0], 1)), x.args[1]
        if self.is_certain(mask):
            return _read(self.builder, source, x.type, x.data)
        zero, branch = self.value(code.zeros(x.type)), self.builder.op("scf.if", [self.value(mask)], [x.type])
        then, otherwise = self.builder.region(branch), self.builder.region(branch)
        then.op("scf.yield", [_read(then, source, x.type, x.data)])
        otherwise.op("scf.yield", [zero])
        return branch.result

    def is_certain(self, mask: Expr) -> bool:
        return mask is a.TRUE or _is_true(self.value(mask))

    def without_mask(self, load: Expr) -> Expr:
        """The same load in a form that needs no branch. One that the scalar unit can make stays as it is."""
        address, mask = load.args
        if mask is a.TRUE or (not load.deps & THREADS and (self.is_certain(mask) or self.target.has_tdm)):
            return load
        plain = load if self.is_certain(mask) else a.load(load.type, code.or_zeros(address, mask), a.TRUE, load.data)
        return buffer_load(load) or plain

    def prepare_load(self, x: Expr) -> None:
        """Compute what the load needs."""
        for arg in self.without_mask(x).args:
            self.value(arg)

    def add_up(self, running: Expr, previous: Value | None) -> Value:
        """Give a running sum its value here, from that in the iteration before."""
        step = self.value(running.args[0])
        self.values[running] = self.builder.value("arith.addi", [previous, step], running.type) if previous else step
        return self.values[running]

    def is_for_descriptor(self, load: Expr) -> bool:
        """Whether all lanes share its value, which may end in a TDM descriptor and so has to be a scalar."""
        return self.target.has_tdm and not (load.deps & THREADS or load.data)

    def awaited(self, loads: Sequence[tuple[Expr, Value]]) -> list[Value]:
        """The loads' values from here on. LLVM would wait for a shared one at once, to move it to a scalar register."""
        pairs = zip(loads, self.pinned([value for _, value in loads]), strict=True)
        return [in_scalar_register(self.builder, x) if self.is_for_descriptor(load) else x for (load, _), x in pairs]

    def pinned(self, values: Sequence[Value]) -> list[Value]:
        """Values of a lane, which nothing can read or copy before this place. One wait serves them all."""
        builder, asm = self.builder, {"asm_string": '""', "has_side_effects": "unit"}
        wide = [builder.value("arith.extui", [x], "i32") if bit_width(x.type) < 32 else x for x in values]
        for group in (wide[n : n + _AT_ONCE] for n in range(0, len(wide) - 1, _AT_ONCE)):
            builder.op("llvm.inline_asm", group, constraints=quote(",".join("v" * len(group))), **asm)
        held = [builder.value("llvm.inline_asm", [x], x.type, constraints='"=v,0"', **asm) for x in wide]
        pairs = zip(held, values, strict=True)
        return [x if x.type == old.type else builder.value("arith.trunci", [x], old.type) for x, old in pairs]

    def table(self, tensor: Value) -> Value:
        """The LDS address of a copy of a vector that cannot be recomputed, from which any thread reads any element."""
        if tensor not in self.tables:
            builder, value, type = self.builder, tensor, tensor_type(tensor.type)
            assert type is not None
            if pointee(tensor.type):
                value = builder.value("tt.ptr_to_int", [tensor], str(replace(type, element="i64")))
            elif bit_width(tensor.type) == 1:
                value = builder.value("arith.extui", [tensor], str(replace(type, element="i8")))
            self.tables[tensor] = lds.store_plainly(builder, value)
            self.barrier()
        return self.tables[tensor][1]

    def run(self, statements: Sequence[code.Statement]) -> None:
        self.exchange_first([statement for statement in statements if isinstance(statement, code.Call)])
        for statement in statements:
            match statement:
                case code.Call(name, args):
                    call = self.builder.intrinsic(name, [self.value(arg) for arg in args])
                    if any(arg.type.startswith("vector") for arg in args):
                        # MLIR would merge branches with like calls into a vector select, which Triton cannot lower.
                        call.attributes["serial"] = f"{next(self.root.serials)} : i32"
                case code.Write(address, data):
                    self.write(self.value(data), address)
                case code.Move(source, destination, size):
                    self.write(_read(self.builder, self.value(code.pointer(source, 1)), f"i{8 * size}"), destination)
                case code.If(condition, then, otherwise) if condition.op == "const":
                    self.run(then if condition.data else otherwise)
                case code.If(condition, then, otherwise):
                    if condition.deps & THREADS:
                        self.before_lanes_part(statement)
                    self.nest("scf.if", [self.value(condition)], None, then, otherwise)
                case code.Repeat(counter, body):
                    self.nest("scf.for", [self.value(a.const(n)) for n in (0, counter.high + 1, 1)], counter, body)

    def exchange_first(self, calls: Sequence[code.Call]) -> None:
        """Start all the exchanges between lanes that the calls need. LLVM may await each before it starts the next."""
        needed = walk(code.expressions(calls), ITERATIONS)
        if exchanges := [x for x in needed if code.is_exchange(x) and x not in self.values]:
            for x in exchanges:
                self.value(x)
            self.run([code.NO_REORDERING])

    def before_lanes_part(self, branch: code.If) -> None:
        """Compute what needs all lanes, and what they share.

        LLVM would merge a shared value of the branch with a later copy of it, and then take it to differ by lane.
        """
        args = (x for call in branch.then if isinstance(call, code.Call) for x in call.args)
        shared = [x for x in args if not x.deps & (THREADS | STEPS)]
        for x in (*filter(code.reads_other_lanes, walk(code.expressions([branch]))), *shared):
            self.value(x)

    def write(self, data: Value, address: Expr) -> None:
        operands = [data, self.value(code.pointer(address, 3))]
        self.builder.op("llvm.store", operands, alignment=f"{bit_width(data.type) // 8} : i64")

    def barrier(self, global_too: bool = False) -> None:
        """Every wave's LDS accesses so far, and its global ones too if asked, come before any wave's later ones.

        The barrier's fence is not enough: LLVM deletes a fence's wait in a loop if only the back edge needs it
        (llvm/llvm-project#211684). It keeps an explicit wait.
        """
        self.run(code.wait_for_accesses(self.target, global_too))
        self.builder.op("ttg.barrier", addrSpace=f"{_ALL if global_too else _LOCAL} : i32")

    def stagger(self, waves: Expr) -> None:
        """A barrier for these waves alone. It meets the next one of the others."""
        branch = Op("scf.if", [self.value(waves)], loc=self.builder.loc)
        then = self.builder.region(branch)
        self.inside(then).barrier()
        then.op("scf.yield")
        self.builder.region(branch).op("scf.yield")
        self.builder.block.append(branch)

    def nest(self, name: str, operands: list[Value], counter: Expr | None, *regions: Sequence[code.Statement]) -> None:
        op = Op(name, operands, loc=self.builder.loc)
        for statements in regions:
            builder = self.builder.region(op, *([counter.type] if counter else []))
            self.inside(builder, {counter: builder.block.args[0]} if counter else {}).run(statements)
            builder.op("scf.yield")
        if counter:
            keep_rolled(op)
        self.builder.block.append(op)  # last, as the regions may have put shared values before it

    def release_tables(self, builder: Builder) -> None:
        """Triton does not see the reads of a table, so its LDS is held to here, and is reused only after a barrier."""
        if self.tables:
            self.inside(builder).barrier()
        for table, _ in self.tables.values():
            builder.op("ttg.local_dealloc", [table])


def define_zeros(module: Module) -> None:
    if any(op.name == "llvm.mlir.addressof" for op in module.op.nested()):
        value = {"global_type": "!llvm.array<16 x i8>", "value": "dense<0> : tensor<16xi8>", "alignment": "16 : i64"}
        place = {"addr_space": "1 : i32", "linkage": "#llvm.linkage<internal>", "constant": "unit"}
        builder = Builder(module.op.loc, module.op.body)
        builder.op("llvm.mlir.global", (), (), sym_name=quote(code.ZEROS), **value, **place).add_region()


def keep_rolled(loop: Op) -> None:
    """Keep Triton from pipelining a loop, and LLVM from unrolling it."""
    loop.attributes["tt.num_stages"] = "1 : i32"
    loop.attributes.setdefault("loop_annotation", "#llvm.loop_annotation<unroll = <disable = true>>")


def _read(builder: Builder, pointer: Value, type: str, alignment: int | None = None) -> Value:
    if type == "i1":
        return builder.value("arith.trunci", [_read(builder, pointer, "i8")], type)
    return builder.value("llvm.load", [pointer], type, alignment=f"{alignment or bit_width(type) // 8} : i64")


def _is_true(condition: Value) -> bool:
    return condition.op is not None and condition.op.get("value") == "true"
