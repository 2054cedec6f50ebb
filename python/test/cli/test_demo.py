from dataclasses import replace

from triton_amd_gather.workloads import WORKLOADS


def test_stock_stands_beside_ours(cli):
    status, out, _ = cli("demo", "--arch", "gfx1250", "gfx90a")
    rows = [line.split()[-7:] for line in out.splitlines() if line.endswith("correct")]
    assert status == 0 and "No AMD GPU found" in out and "Measured" not in out
    assert [row[1] for row in rows] == ["lds_dma", "tdm", "register", "lds_dma"]
    assert [row[0] for row in rows] == ["off", "auto", "off", "force"]
    assert int(rows[1][2]) < int(rows[0][2])
    assert (rows[2][5], rows[3][5]) == ("0%", "100%")


def test_a_wrong_result_fails(cli, monkeypatch):
    moe = WORKLOADS["moe"]
    case = moe.make()
    monkeypatch.setattr(type(moe), "make", lambda *_, **__: replace(case, ref=-case.ref))
    status, out, _ = cli("demo", "--arch", "gfx942")
    assert status == 1 and "Wrong result" in out and "correct" not in out


def test_a_gpu_runs_and_times_the_kernel(cli, stand_in_gpu):
    status, out, _ = cli("demo", "--arch", "gfx950")
    assert status == 0 and "Measured on this gfx950" in out
    assert [launch.name for launch in stand_in_gpu.launches] == ["moe_gemm"] * 3
