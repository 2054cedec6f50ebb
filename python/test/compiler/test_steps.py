"""FileCheck tests of single steps, on the small modules in `steps/`. None needs a full compile.

A file's `RUN:` line names the architecture, the mode with any role, and the steps.
The output of `MLIR_ENABLE_DUMP=1` is valid input.
"""

import re
from pathlib import Path

import pytest
from filecheck.matcher import Matcher
from filecheck.options import Options
from triton.backends.amd.compiler import HIPBackend
from triton.compiler import make_backend

from triton_amd_gather.compat.triton import mlir
from triton_amd_gather.compat.triton.offline import gpu_target
from triton_amd_gather.compiler import passes, steps
from triton_amd_gather.compiler.kernel import Kernel
from triton_amd_gather.compiler.program import Program

FILES = sorted(Path(__file__).with_name("steps").glob("*.mlir"))
RUN = re.compile(r"// RUN: ([A-Z0-9]+): (\S+) (\S+) (.*)")
RUNS = {f"{file.stem}-{run[0]}": (file, *run) for file in FILES for run in RUN.findall(file.read_text())}


def output_of(file, arch, mode, names):
    """The module after the steps, and then what became of its sites."""
    backend = make_backend(gpu_target(arch))
    program = Program(mlir.from_text(file.read_text(), mlir.new_context()))
    options = backend.parse_options(dict(zip(("gather_mode", "gather_role"), mode.split(","), strict=False)))
    kernel = Kernel(program, HIPBackend, options, {}, lds_budget=65536)
    ended = [name for name in names if not passes.run_step(kernel, getattr(steps, name))]
    sites = (f"site: {s.kind} {s.lowering}: {s.reason}" for s in (*kernel.sites, *kernel.tile_sites))
    marks = (f"mark: {mark.kind}" for mark in kernel.marks)
    return "\n".join([kernel.program.native().str_nodebug(), *marks, *sites, *(f"ended at {name}" for name in ended)])


@pytest.mark.parametrize("case", RUNS)
def test_step(case, tmp_path):
    file, prefix, arch, mode, names = RUNS[case]
    (output := tmp_path / "output.mlir").write_text(output_of(file, arch, mode, names.split()) + "\n")
    assert Matcher.from_opts(Options(str(file), str(output), check_prefixes=prefix)).run() == 0


def test_each_of_our_steps_has_a_file():
    """Those that measure work on LLVM's output, which a file cannot stand in for."""
    edits = (step.__name__ for leg, step in passes.STEPS if leg is not passes.Leg.MEASURE)
    ours = {name for name in edits if not name.startswith("stock_")}
    assert ours <= {name for *_, names in RUNS.values() for name in names.split()}


@pytest.mark.parametrize("setting, count", [("1", 2), ("walk", 2), ("another_kernel", 0), ("0", 0)])
def test_the_ir_is_dumped_as_tritons_is(setting, count, monkeypatch, capsys, tmp_path):
    arguments = FILES[0].with_name("loop_forms.mlir"), "gfx950", "auto", ["loop_forms"]
    monkeypatch.setenv("MLIR_ENABLE_DUMP", setting)
    output_of(*arguments)
    dumped = capsys.readouterr().err
    dumps = dumped.split("// -----// IR Dump ")[1:]
    assert [("scf.while" in text, text.split()[0]) for text in dumps] == [(1, "Before"), (0, "After")][:count]
    monkeypatch.setenv("MLIR_DUMP_PATH", str(tmp_path / "dump"))
    output_of(*arguments)
    assert "".join(file.read_text() for file in tmp_path.glob("dump*")).count("IR Dump") == count
