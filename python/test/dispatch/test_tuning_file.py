"""A tuning file changes a kernel's binaries with no change of source, and a bad one says what is wrong with it."""

import json

import pytest
import torch
import triton
from dispatch.test_sizes import arguments, tiles
from support.lowered import assert_moved

import triton_amd_gather as tag
from triton_amd_gather.compat.mode_names import TUNING_VARIABLE
from triton_amd_gather.compat.triton.offline import compile_for, specialize
from triton_amd_gather.dispatch import tuning_file

pytestmark = pytest.mark.archs("gfx950")


def winner(workgroups, **recipe):
    options = {"num_stages": 2, "waves_per_eu": 0}
    return {
        "workgroups": workgroups,
        "recipe": recipe,
        "options": options,
        "microseconds": 1,
        "stock_microseconds": 2.5,
    }


@pytest.fixture
def content(gpu):
    """A file of version 1, as `tune` has written it."""
    source, _ = specialize(triton.jit(tiles), gpu.arch, *arguments(gpu))
    entry = {
        "name": "tiles",
        "arch": "gfx950",
        "constants": {},
        "tensors": "fp16 i32 fp16 fp32",
        "made_for": tuning_file.made_for(source),
        "time_is": "modelled",
        "mode": "auto",
        "options": {"num_warps": 2, "matrix_instr_nonkdim": 16},
        "launches": [winner(100, form="early", depth=1), winner(1, form="plain", depth=4)],
    }
    return {"version": 1, "kernels": [entry]}


@pytest.fixture
def apply(tmp_path, monkeypatch):
    def write(content, encoding="utf-8", newline="\n"):
        text = content if isinstance(content, str) else json.dumps(content, indent=2)
        (path := tmp_path / "tuned.json").write_text(text, encoding, newline=newline)
        monkeypatch.setenv(TUNING_VARIABLE, str(path))

    return write


@pytest.mark.parametrize("saved", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}, {"encoding": "utf-16"}], ids=str)
def test_a_launch_takes_the_winner_of_the_nearest_size(gpu, content, apply, saved):
    apply(content, **saved)
    kernel, results = triton.jit(tiles), []
    for workgroups, ring in (9, "3 tiles ahead in a ring of 4"), (11, "1 tile ahead in a ring of 1"):
        given = arguments(gpu)
        compiled = kernel[(workgroups,)](*given)
        assert_moved(gpu, compiled, "Table")
        assert ring in tag.explain(compiled)[0].reason and compiled.metadata.num_warps == 2
        results.append(given[3])
    assert torch.equal(*results)
    torch.testing.assert_close(results[0], given[0][given[1], :512].float() @ given[2].float(), atol=1e-3, rtol=1e-3)
    assert kernel[(9,)](*given, gather_mode="off").metadata.num_warps == 4


def test_a_kernel_that_is_compiled_with_no_launch_takes_the_largest_winner(gpu, content, apply):
    apply(content)
    assert "ring of 1" in tag.explain(compile_for(triton.jit(tiles), gpu.arch, *arguments(gpu, stride=528)))[0].reason


@pytest.mark.slow
def test_stock_can_be_the_winner_and_then_still_fits(gpu, content, apply):
    content["kernels"][0] |= {"mode": "off", "launches": [winner(1) | {"options": {"num_stages": 5}}]}
    apply(content)
    compiled = triton.jit(tiles)[(1,)](*arguments(gpu, stride=528), gather_mode="auto")
    assert not tag.explain(compiled) and 2 < compiled.metadata.num_stages < 5


def test_a_recipe_that_a_loop_cannot_follow_changes_no_result(gpu, content, apply):
    content["kernels"][0]["launches"] = [winner(1, form="ping-pong", depth=9, engine="dma", scatter=True, parts=64)]
    apply(content)
    given = arguments(gpu, stride=515)
    assert {site.lowering for site in tag.explain(triton.jit(tiles)[(1,)](*given))} == {"stock"}
    torch.testing.assert_close(given[3], given[0][given[1], :512].float() @ given[2].float(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("what", ["source", "triton"])
def test_an_entry_for_other_source_or_versions_is_ignored_with_one_line(gpu, content, apply, capsys, what):
    content["kernels"][0]["made_for"][what] = "another"
    apply(content)
    for _ in range(2):
        assert triton.jit(tiles)[(1,)](*arguments(gpu)).metadata.num_warps == 4
    [line] = (line for line in capsys.readouterr().err.splitlines() if "tuned.json" in line)
    assert f"ignoring tiles, whose {what} changed" in line


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ('"version": 1', '"version": 2', "it has version 2"),
        ('"version": 1', '"version": true', "wrong type of 'version'"),
        ('"kernels": [', '"kernels": [,', "Expecting value: line 1"),
        ('"kernels": [', '"kernels": [3, ', "kernel 1 must be a JSON object"),
        ('"mode": "auto", ', "", "kernel 1 has no 'mode'"),
        ('"mode": "auto"', '"mode": "force"', "the mode of kernel 1 (tiles) must be one of"),
        ('"gfx950"', '"MI355X"', "the arch of kernel 1 (tiles) must be one of"),
        ('"num_warps": 2', '"num_warps": 3', "the num_warps of kernel 1 (tiles) must be one of"),
        (
            '"num_stages": 2',
            '"ir_override": "x.llir"',
            "may name the options num_stages and waves_per_eu, not 'ir_over",
        ),
        ('"num_stages": 2', '"num_warps": 8', "launch 1 of kernel 1 (tiles) may name the options"),
        ('"depth": 1', '"depth": true', "depth must be one of 1, 2"),
        ('"depth": 1', '"deep": 1', "a recipe has no field 'deep'"),
        ('"workgroups": 100', '"workgroups": 0', "must be a positive number"),
    ],
)
def test_a_broken_file_is_named_with_the_cause(gpu, content, apply, old, new, cause):
    apply(json.dumps(content).replace(old, new))
    with pytest.raises(tuning_file.TuningFileError, match=r"tuned\.json cannot be used") as error:
        triton.jit(tiles)[(1,)](*arguments(gpu))
    assert cause in str(error.value)


def test_a_missing_file_is_named(gpu, monkeypatch):
    monkeypatch.setenv(TUNING_VARIABLE, "nowhere.json")
    with pytest.raises(tuning_file.TuningFileError, match=r"nowhere\.json cannot be used: No such file"):
        triton.jit(tiles)[(1,)](*arguments(gpu))


def test_explain_and_the_log_say_whether_the_file_applies(gpu, content, apply, caplog):
    apply(content)
    with caplog.at_level("INFO", "triton_amd_gather"):
        compiled = triton.jit(tiles)[(9,)](*arguments(gpu))
    assert all(site.reason.endswith("; tuned") for site in tag.explain(compiled))
    assert any(": tuned by " in record.getMessage() for record in caplog.records)
    alone = compile_for(triton.jit(tiles), gpu.arch, *arguments(gpu))  # As Inductor compiles it, with no launch.
    assert all(site["reason"].endswith("; tuned") for site in alone.metadata.gather_sites)
