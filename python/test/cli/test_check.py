import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import triton

import triton_amd_gather as tag
from triton_amd_gather.cli import check
from triton_amd_gather.compiler.recipe import FORMS
from triton_amd_gather.suites.check_cases import CASES
from triton_amd_gather.workloads import Workload
from triton_amd_gather.workloads.probes import PROBES


def report():
    return json.loads(Path("triton-amd-gather-check.json").read_text())


def test_without_a_gpu_it_says_that_it_simulates(cli):
    status, out, _ = cli("check", "--arch", "gfx1250", "--only", "rows_add_*", "dma_after_store")
    assert status == 0 and "2 passed and 0 failed on the simulator" in out
    assert f"triton {triton.__version__}" in out and "Backend: active" in out
    written = report()
    assert (written["version"], written["ran_on"], written["versions"]["triton"]) == (
        1,
        "simulator",
        triton.__version__,
    )
    for result in written["results"]:
        assert (result["status"], result["largest_difference_from_stock"]) == ("passed", 0)
        assert result["sites"][0]["lowering"] == "tdm"


def test_a_gpu_runs_the_cases_of_its_own_target(cli, stand_in_gpu):
    status, out, _ = cli("check", "--only", "tdm_*", "lds_buffer_load")
    assert status == 0 and "gfx950, on the GPU" in out
    assert [result["name"] for result in report()["results"]] == ["lds_buffer_load"]
    assert len(stand_in_gpu.launches) == 2


@pytest.mark.parametrize("bad_launch", [None, 4])
def test_a_gpu_is_filled_and_a_fault_that_shows_once_is_found(cli, stand_in_gpu, monkeypatch, bad_launch):
    def launch(workload, case, tensors, stock=Workload.launch, **options):
        kernel = stock(workload, case, tensors, **options)
        if len(stand_in_gpu.launches) == bad_launch:
            tensors[case.out].view(torch.int16)[-1, -1, -1] ^= 1
        return kernel

    monkeypatch.setattr(Workload, "launch", launch)
    status, out, _ = cli("check", "--only", "auto_paged_decode_p16")
    assert [launch.workgroups for launch in stand_in_gpu.launches] == [2, 2, 4, 4]
    assert (status, report()["results"][0]["workgroups_repeated"]) == ((1, 0) if bad_launch else (0, 4))
    assert ("1 of 2 copies had other bits in run 2" in out) == bool(bad_launch)


def test_the_mi300x_is_checked_through_registers_in_every_form(cli):
    for arch, lacked in ("gfx1250", set()), ("gfx942", {"ahead"}):  # The planner offers that one only on gfx1250.
        checked = {case.recipe.form for case in CASES.values() if case.recipe and arch in case.archs}
        assert set(FORMS) - checked == lacked
    status, out, _ = cli("check", "--arch", "gfx942", "--only", "auto_*_early_ping_pong")
    (result,) = report()["results"]
    assert (status, result["mode"], result["sites"][0]["lowering"]) == (0, "auto", "register"), out
    assert "ping-pong" in result["sites"][0]["reason"]


def test_a_case_that_misses_its_form_fails(cli, monkeypatch):
    name = "auto_dma_ping_pong"
    monkeypatch.setitem(CASES, name, replace(CASES[name], workload=CASES["moe"].workload))
    status, out, _ = cli("check", "--arch", "gfx950", "--only", name)
    assert status == 1 and "did not get the ping-pong form by dma" in out


def test_a_mismatch_fails_and_names_the_assumption(cli, monkeypatch):
    def drop_the_copies(assembly):
        return "\n".join(line for line in assembly.splitlines() if "tensor_store_from_lds" not in line)

    monkeypatch.setattr(check, "simulate", lambda arch: tag.simulate(arch, edit=drop_the_copies))
    status, out, _ = cli("check", "--only", "tdm_scatter_short_list")
    assert status == 1 and PROBES["tdm_scatter_short_list"].assumption in out
    (result,) = report()["results"]
    assert (result["status"], list(result["errors"])) == ("failed", ["ours"])
    assert result["largest_difference_from_stock"] > 0


@pytest.mark.parametrize(
    ("dropped", "ours_too", "exit_status", "verdict"),
    [("s_barrier", False, 0, "stock_hazard"), ("s_barrier", True, 1, "failed"), ("v_wmma", False, 1, "failed")],
)
def test_only_a_hazard_of_stock_alone_is_no_failure(cli, monkeypatch, dropped, ours_too, exit_status, verdict):
    def drop(assembly):
        if "tensor_load_to_lds" in assembly and not ours_too:
            return assembly
        return "\n".join(line for line in assembly.splitlines() if dropped not in line)

    monkeypatch.setattr(check, "simulate", lambda arch: tag.simulate(arch, edit=drop))
    status, out, _ = cli("check", "--arch", "gfx1250", "--only", "moe")
    (result,) = report()["results"]
    assert (status, result["status"], "ours" in result["errors"]) == (exit_status, verdict, ours_too)
    assert result["errors"]["stock"] in out and "0 passed" in out
    assert ("stock Triton's kernel has a hazard" in out) == (verdict == "stock_hazard")


def test_a_probe_that_gets_no_dma_fails(cli, monkeypatch):
    name = "tdm_scatter_short_list"
    monkeypatch.setitem(CASES, name, replace(CASES[name], archs=("gfx942",)))
    status, out, _ = cli("check", "--only", name)
    assert status == 1 and "tested nothing" in out


def test_first_silicon_keeps_its_tdm_probes(cli):
    status, out, err = cli("check", "--arch", "gfx1250-strict:xnack-", "--only", "tdm_scatter_short_list")
    if triton.__version__.startswith("3.8"):
        assert status == 2 and "needs Triton 3.9" in err
    else:
        (result,) = report()["results"]
        assert (status, result["arch"], result["sites"][-1]["lowering"]) == (0, "gfx1250-strict", "tdm"), out


def test_a_check_that_lowered_nothing_does_not_pass(cli):
    status, out, _ = cli("check", "--arch", "gfx942", "--only", "tile_min_int32")
    assert status == 1 and "nothing was lowered on gfx942" in out and "a tile needs no DMA" in out
    assert report()["nothing_lowered_on"] == ["gfx942"]


def test_a_run_that_is_cut_short_leaves_the_name_of_its_case(cli, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(Workload, "run", interrupt)
    assert cli("check", "--only", "sparse").status == 130
    assert [(result["name"], result["status"]) for result in report()["results"]] == [("sparse", "started")]


def test_an_inactive_backend_is_reported(cli, monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.5.1")
    status, out, _ = cli("check")
    assert status == 2 and "NOT active" in out and report()["backend_active"] is False


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["gfx1250", "gfx950", "gfx942", "gfx90a"])
def test_every_case_passes(cli, arch):
    status, out, _ = cli("check", "--arch", arch)
    assert status == 0, out
