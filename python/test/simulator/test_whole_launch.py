"""The time of a whole launch, and the sample that it needs. test_published.py compares it with measurements."""

import collections
import dataclasses
import functools
import itertools
import math
import warnings

import pytest
import torch
import triton
import triton.language as tl
from simulator import handwritten

from triton_amd_gather.simulator import SampledWarning
from triton_amd_gather.simulator.sampling import Sample, position, spread
from triton_amd_gather.simulator.timing.parameters import CHIPS, UNPUBLISHED
from triton_amd_gather.virtual_gpu.session import simulate
from triton_amd_gather.workloads import PEERS

ARCH, UNITS = "gfx950", 256
CHIP = CHIPS[ARCH]
TILE = 1024  # floats
PLANTED = {"launch_microseconds": 0, "last_level_bytes": 18}  # The second is well above HBM's.


@triton.jit
def add_tiles(X, Out, Starts, Counts, prefix, TILE: tl.constexpr):
    """Each workgroup sums some consecutive tiles, of which the first `prefix` are the same for all."""
    pid = tl.program_id(0)
    count = tl.load(Counts + pid)
    if count == 0:
        return
    start, total = tl.load(Starts + pid), tl.zeros([TILE], tl.float32)
    for n in range(count):
        total += tl.load(X + tl.where(n < prefix, n, start + n) * TILE + tl.arange(0, TILE))
    tl.store(Out + pid, tl.sum(total))


def launched(counts, starts=None, *, prefix=0, workgroups=16):
    """By default no tile is read twice. The sample is small, to be quick."""
    counts = torch.as_tensor(counts, dtype=torch.int32)
    starts = (counts.cumsum(0) - counts if starts is None else starts).int()
    x, out = torch.empty(int((starts + counts).max()) + 1, TILE), torch.zeros(len(counts))
    with simulate(ARCH) as sim, sim.configured(sample=Sample(workgroups, undone=True)):
        add_tiles[(len(counts),)](x, out, starts, counts, prefix, TILE, num_warps=1)
    return sim.launches[0]


def microseconds(launch, **parameters):
    return launch.model(parameters=PLANTED | parameters).microseconds


def from_hbm(tiles):
    return tiles * TILE * 4 / (UNITS * CHIP.hbm_bytes * CHIP.gigahertz * 1000)


@functools.cache
def streaming():
    return launched([8] * 32 * UNITS)


@pytest.mark.parametrize("grid", [(1, 1, 1), (7, 1, 1), (64, 1, 1), (5, 3, 2), (1, 9, 4)])
def test_the_order_holds_every_workgroup_once(grid):
    assert sorted(spread(grid)) == list(range(math.prod(grid)))


@pytest.mark.parametrize("grid", [(4096, 1, 1), (1000, 8, 1), (610, 987, 1), (8, 2, 512), (2**31 - 1, 2**16, 4)])
def test_a_sample_is_in_step_with_nothing(grid):
    numbers = list(itertools.islice(spread(grid), 128))
    for values, size in (numbers, math.prod(grid)), ([position(n, grid)[0] for n in numbers], grid[0]):
        assert sum(values) / 128 / (size - 1) == pytest.approx(0.5, abs=0.03)
    for period in 2, 3, 8:
        assert min(collections.Counter(n % period for n in numbers)[each] for each in range(period)) >= 64 / period


@pytest.fixture
def small_samples(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Small(Sample):
        workgroups: int = 8
        instructions: float = 5000

    monkeypatch.setattr("triton_amd_gather.virtual_gpu.session.Sample", Small)


def test_a_sample_says_that_outputs_are_incomplete(small_samples):
    x, out, ones = torch.ones(2, TILE), torch.zeros(10_000), torch.ones(10_000, dtype=torch.int32)
    with simulate(ARCH, sample=True) as sim:
        with pytest.warns(SampledWarning, match="8 of its 10,000 workgroups, so its outputs are incomplete"):
            add_tiles[(10_000,)](x, out, ones, ones, 0, TILE, num_warps=1)
        assert (out == TILE).sum() == 8  # Nothing is left of the workgroups that only showed their first reads.
        with warnings.catch_warnings():
            warnings.simplefilter("error", SampledWarning)
            add_tiles[(4,)](x, out, ones, ones, 0, TILE, num_warps=1)
    assert [launch.is_sampled for launch in sim.launches] == [True, False] and (out[:4] == TILE).all()
    assert sum(sim.launches[0].traffic("X").read.values()) == 8 * TILE * 4
    with pytest.raises(ValueError, match="sample must be True or False"), simulate(ARCH, sample=8):
        pass


def test_a_repeated_launch_runs_the_same_sample(small_samples):
    """Even if its workgroups are longer, as stock's are beside ours."""
    counts, out = torch.zeros(10_000, dtype=torch.int32), torch.zeros(10_000)
    with simulate(ARCH, sample=True) as sim, pytest.warns(SampledWarning):
        for count in 40, 80:
            add_tiles[(10_000,)](torch.ones(80, TILE), out, counts * 0, counts.fill_(count), 0, TILE, num_warps=1)
    assert sim.launches[0].simulated == sim.launches[1].simulated < 8


def test_a_sample_gives_the_time_of_the_full_launch():
    counts = torch.randint(8, (2 * UNITS,), generator=torch.Generator().manual_seed(0))
    sampled, full = (launched(counts, workgroups=workgroups) for workgroups in (64, len(counts)))
    assert sampled.is_sampled and not full.is_sampled
    assert microseconds(sampled) == pytest.approx(microseconds(full), rel=0.1)


def test_a_launch_cannot_beat_its_distinct_bytes():
    assert 1 <= microseconds(streaming()) / from_hbm(8 * 32 * UNITS) < 1.2
    assert streaming().model().limit == "hbm"


def test_a_shared_prefix_does_not_pass_for_a_shared_tensor():
    assert microseconds(launched([8] * 32 * UNITS, prefix=1)) > from_hbm(7 * 32 * UNITS) * 0.95


def test_neighbours_share_lines_in_l2_only_if_they_lie_on_one_die():
    numbers = torch.arange(32 * UNITS)
    one_die, all_dies = (
        launched([8] * len(numbers), 8 * groups) for groups in (numbers // 64 * 8 + numbers % 8, numbers // 8)
    )
    assert microseconds(one_die) < 0.7 * microseconds(all_dies)
    assert microseconds(all_dies) < 0.8 * microseconds(streaming())
    assert all_dies.model().limit == "last_level"


def test_a_table_is_found_in_the_cache_that_holds_it():
    starts = torch.randint(500, (32 * UNITS,), generator=torch.Generator().manual_seed(0))
    launch = launched([8] * len(starts), starts)
    in_l2, in_last_level = microseconds(launch), microseconds(launch, l2_size=0)
    assert in_l2 < 0.8 * in_last_level and in_last_level < 0.9 * microseconds(launch, l2_size=0, last_level_size=0)


def test_one_more_workgroup_takes_one_more_round():
    full, over = (launched([8] * count).model(1, parameters=PLANTED) for count in (UNITS, UNITS + 1))
    assert over.microseconds > 1.7 * full.microseconds


@pytest.mark.parametrize("idle", [lambda n: n >= UNITS, lambda n: n % 3 > 0])
def test_workgroups_that_return_at_once_cost_little(idle):
    padded = launched([0 if idle(n) else 32 for n in range(3 * UNITS)], workgroups=11)
    exact = launched([32] * UNITS, workgroups=2)
    assert 1 < padded.model(1).microseconds / exact.model(1).microseconds < 1.1


def test_short_workgroups_that_hold_half_the_instructions_do_not_stand_for_long_ones():
    padded = launched(([8] + [0] * 15) * 16, workgroups=UNITS)
    assert microseconds(padded) == pytest.approx(microseconds(launched([8] * 16)), rel=0.1)


def test_one_long_workgroup_sets_the_time():
    counts = [1] * 37 + [100] + [1] * 26
    x, out, counts = torch.ones(100, TILE), torch.zeros(64), torch.tensor(counts, dtype=torch.int32)
    with simulate(ARCH) as sim:
        add_tiles[(64,)](x, out, counts * 0, counts, 0, TILE, num_warps=1)
    assert microseconds(sim.launches[0]) == pytest.approx(microseconds(launched([100])), rel=0.1)


def test_a_tiny_launch_is_its_overhead():
    model = handwritten.run(ARCH, "s_nop 0").model()
    assert model.limit == "launch" and model.microseconds == pytest.approx(CHIP.launch_microseconds, rel=0.1)
    assert "modelled" in repr(model) and " us " in repr(model)


@pytest.mark.parametrize(("shift", "cycles"), [(2, 4), (4, 16)])
def test_a_narrow_load_has_a_least_cost(shift, cycles):
    """A byte for each lane, side by side or 16 apart. With the port unbounded, only that cost is left."""

    def taken(loads):
        lines = f"v_lshlrev_b32_e32 v1, {shift}, v0\n" + "global_load_ubyte v2, v1, s[4:5]\n" * loads
        launch = handwritten.run(ARCH, lines + "s_waitcnt vmcnt(0)", waves=4)
        return launch.model(1, regime="cached", parameters={"l2_bytes": 1e6}).cycles["cached"]

    assert (taken(400) - taken(200)) / (4 * 200) == pytest.approx(cycles, rel=0.05)


@functools.cache
def gathering():
    with simulate("gfx1250") as sim:
        PEERS["moe", "gfx1250"].run()
    return sim.launches[-1]


@pytest.mark.parametrize("name", ["tdm_gather_row", "tdm_tile_row"])
def test_tdm_pays_for_each_row(name):
    """The peer gathers 128 rows in each step, and copies the weights as a plain tile."""
    slow, slower = (gathering().model(1, regime="cached", parameters={name: n}).cycles["cached"] for n in (1000, 2000))
    assert (rows := (slower - slow) / 1000) >= 64 and rows == pytest.approx(round(rows / 8) * 8, abs=1)


def test_matrix_work_lowers_the_clock_by_its_share_of_the_whole_chip():
    launch = gathering()
    matrix = launch.model().matrix_busy["cached"] * launch.model().cycles["cached"] * launch.workgroups / UNITS
    lost = microseconds(launch, matrix_power=1) - microseconds(launch, matrix_power=0)
    assert lost == pytest.approx(matrix / 2400, rel=0.01)


def test_the_range_spans_what_was_not_given():
    model = gathering().model()
    low, high = model.microseconds_range
    assert low < model.microseconds < high
    settled = gathering().model(parameters={each.name: each.low for each in UNPUBLISHED["gfx1250"]})
    assert settled.microseconds_range == (settled.microseconds,) * 2
    assert settled.speedup_over(model).launch == model.microseconds / settled.microseconds


@pytest.mark.parametrize("arch", CHIPS)
def test_each_default_is_an_end_of_its_range(arch):
    for each in UNPUBLISHED[arch]:
        assert each.low < each.high and getattr(CHIPS[arch], each.name) in (each.low, each.high)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"latency": 1}, "unknown parameter 'latency': choose from gigahertz"),
        ({"hbm_bytes": 0}, "hbm_bytes must be a number above 0"),
        ({"hbm_latency": -1}, "hbm_latency must be a number of 0 or more"),
        ({"hbm_latency": "long"}, "not 'long'"),
        ({"hbm_latency": math.nan}, "not nan"),
    ],
)
def test_a_bad_parameter_is_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        gathering().model(parameters=parameters)


def test_nothing_is_worked_out_unless_it_is_asked_for(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("triton_amd_gather.simulator.timing.break_down", None)
        assert gathering().model().speedup_over(gathering().model()).launch == 1
    monkeypatch.setattr("triton_amd_gather.simulator.timing.launch_time", None)
    assert gathering().model().speedup_over(gathering().model()).mean == pytest.approx(1)
