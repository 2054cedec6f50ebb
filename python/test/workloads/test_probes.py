"""Each probe must really put its question to the hardware. The evidence is what the simulator executed."""

from types import SimpleNamespace

import pytest

import triton_amd_gather as tag
from triton_amd_gather.simulator.isa import tdm, vmem
from triton_amd_gather.workloads.probes import PROBES


def run_probe(name, arch):
    assert arch in PROBES[name].archs
    with tag.simulate(arch, wave_order="reverse") as sim:  # one wave at a time, as `loads` expects
        run = PROBES[name].workload.run(gather_mode="force")
    run.check()
    return run, sim.launches[-1]


@pytest.fixture
def descriptors(monkeypatch):
    """Every TDM descriptor that is executed."""
    seen, decode = [], tdm._tile

    def record(flags, group1, indices, stores):
        tile = decode(flags, group1, indices, stores)
        bits = sum(word << 32 * number for number, word in enumerate(group1))
        fields = {"column_bound": (48, 32), "row_bound": (80, 32), "width": (112, 16), "stride": (160, 48)}
        values = {name: bits >> low & 2**count - 1 for name, (low, count) in fields.items()}
        seen.append(SimpleNamespace(**values, mode=flags >> 30, indices=list(indices), stores=stores, tile=tile))
        return tile

    monkeypatch.setattr(tdm, "_tile", record)
    return seen


def is_unsorted(d):
    return (d.tile.offsets[1:] < d.tile.offsets[:-1]).any()


def is_element_aligned(d):
    return (d.tile.offsets % 4 == 2).any()


TDM_EVIDENCE = {
    "tdm_small_stride": lambda d: d.stride < d.width and d.row_bound == 2**32 - 1 and (d.tile.offsets >= 2**31).any(),
    "tdm_column_bound": lambda d: not d.stores and d.column_bound < d.width and is_unsorted(d),
    "tdm_no_row": lambda d: set(d.indices) == {d.row_bound} == {2**32 - 1},
    "tdm_unaligned_rows": lambda d: not d.stores and is_element_aligned(d),
    "tdm_narrow_padding": lambda d: d.tile.pad_bytes and d.tile.row_bytes <= 64,
    "tdm_16_bit_list": lambda d: d.mode == 0b10 and d.tile.rows == 16 and max(d.indices) >= 2**31,
    "tdm_scatter_short_list": lambda d: d.stores and 1 < d.tile.rows < 8,
    "tdm_scatter_column_bound": lambda d: (
        d.stores and d.column_bound < d.width and is_unsorted(d) and is_element_aligned(d)
    ),
}


def test_every_probe_has_its_evidence_here():
    others = "tdm_run_row_bound", "masked_index_load", "dma_after_store", "async_lane_dropped", "async_unaligned"
    assert set(PROBES) == {*TDM_EVIDENCE, *GFX9_EVIDENCE, *others, "lds_global_constant"}


@pytest.mark.parametrize("name", TDM_EVIDENCE)
def test_tdm_probe(name, descriptors):
    run_probe(name, "gfx1250")
    assert any(d.mode >> 1 and TDM_EVIDENCE[name](d) for d in descriptors)


def test_runs_are_cut_short_and_empty(descriptors):
    run_probe("tdm_run_row_bound", "gfx1250")
    runs = [d for d in descriptors if not d.mode >> 1 and d.tile.rows > 1]
    assert any(d.row_bound == 0 for d in runs) and any(0 < d.row_bound < d.tile.rows for d in runs)
    assert any(map(is_element_aligned, runs))


@pytest.mark.parametrize("name", ["tdm_column_bound", "tdm_no_row", "tdm_run_row_bound"])
def test_tdm_probe_fails_if_nothing_writes_the_zeros(name, monkeypatch):
    """So the zeros in its result are TDM's, not those of a fill that the lowering added."""
    fetch = tdm._fetch

    def fetch_with_junk(wave, operation, tile, addresses):
        data = fetch(wave, operation, tile, addresses).copy().reshape(tile.rows, -1)
        if tile.rows > 1:  # not a vector of indices
            data[:, tile.valid_bytes :] = data[len(addresses) :] = 0x3C
        return data.ravel()

    monkeypatch.setattr(tdm, "_fetch", fetch_with_junk)
    with pytest.raises(AssertionError, match="Mismatched"):
        run_probe(name, "gfx1250")


@pytest.fixture
def loads(monkeypatch):
    """Every vector load that is executed, by class."""
    seen, gather = {"lds_dma": [], "vmem": []}, vmem._gather

    def record(wave, where, active):
        records = where.resource(wave)[1] if where.resource else None
        lanes = wave.lanes if active is None else active.sum()
        seen[where.operation.kind].append(
            SimpleNamespace(offsets=where.offsets(wave).copy(), records=records, lanes=lanes)
        )
        return gather(wave, where, active)

    monkeypatch.setattr(vmem, "_gather", record)
    return seen


GFX9_EVIDENCE = {
    "lds_buffer_load": lambda d: d.records and ((d.offsets >= 2**31) & (d.offsets < d.records)).all(),
    "lds_buffer_out_of_range": lambda d: d.records and 0 < (d.offsets >= d.records).sum() < 64,
    "lds_buffer_empty": lambda d: d.records == 0,
    "lds_global_lanes_off": lambda d: d.records is None and 0 < d.lanes < 64,
}


@pytest.mark.parametrize("arch", ["gfx90a", "gfx950"])
@pytest.mark.parametrize("name", GFX9_EVIDENCE)
def test_gfx9_probe(name, arch, loads):
    run_probe(name, arch)
    assert any(map(GFX9_EVIDENCE[name], loads["lds_dma"]))


def test_some_lanes_of_an_async_load_are_dropped(loads):
    run_probe("async_lane_dropped", "gfx1250")
    assert any(0 < d.lanes < 32 for d in loads["lds_dma"])


@pytest.mark.parametrize("arch", ["gfx950", "gfx1250"])
def test_masked_lanes_read_the_binarys_zeros(arch):
    run, launch = run_probe("lds_global_constant", arch)
    assert "amd_gather_zeros" in run.kernel.asm["amdgcn"]
    assert launch.bytes_moved["lds_dma"] > sum(launch.traffic(name).read["lds_dma"] for name in ("Table", "Keep"))


def test_an_async_load_is_aligned_to_one_element(loads):
    _, launch = run_probe("async_unaligned", "gfx1250")
    assert launch.by_opcode["global_load_async_to_lds_b128"] > 0
    assert any((d.offsets % 4 == 2).any() for d in loads["lds_dma"])


@pytest.mark.parametrize("arch", ["gfx950", "gfx1250"])
def test_a_masked_index_is_out_of_its_buffers_range(arch, loads):
    run_probe("masked_index_load", arch)
    high = [d for d in loads["vmem"] if d.records and (d.offsets >= 2**31).all()]
    assert any(0 < (d.offsets >= d.records).sum() < len(d.offsets) for d in high)


@pytest.mark.parametrize(("arch", "mechanism"), [("gfx950", "lds_dma"), ("gfx1250", "tdm")])
def test_dma_reads_what_the_kernel_has_stored(arch, mechanism):
    run, launch = run_probe("dma_after_store", arch)
    table = launch.traffic("Table")
    assert table.written["register"] == table.read[mechanism] == run.tensors["Table"].nbytes
