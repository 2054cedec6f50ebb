"""Random gather and scatter kernels give what stock gives, with no hazard and no byte touched that stock leaves alone.

For a long run:  FUZZ_EXAMPLES=5000 FUZZ_SEED=1 pytest -s python/test/end_to_end/test_fuzz.py
"""

import os
from collections import Counter

import hypothesis
import pytest
from hypothesis import strategies as st
from support.fuzzing.compare import UNEVEN, StockFailsError, check, script
from support.fuzzing.spec import OPTIONS, Spec

pytestmark = pytest.mark.simulator_only

EXAMPLES, SEED = int(os.environ.get("FUZZ_EXAMPLES", 20)), int(os.environ.get("FUZZ_SEED", 0))


@st.composite
def specs(draw):
    """Hypothesis favours the ends of a list, so it draws only a seed, and which choices to simplify when it shrinks."""
    rng = draw(st.randoms(use_true_random=True))
    choices = {name: rng.choice(options) for name, options in OPTIONS.items()}
    kept = {name: choice for name, choice in choices.items() if draw(st.integers(0, 31))}
    return Spec(**choices), Spec(**kept).consistent()


@pytest.mark.parametrize("examples", [EXAMPLES, pytest.param(60, marks=pytest.mark.slow)])
def test_our_lowering_equals_stock(examples):
    outcomes, tried, failures = Counter(), set(), []

    @hypothesis.seed(SEED)
    @hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(specs())
    def run(drawn):
        family, spec = drawn
        hypothesis.assume(failures or family not in tried)  # Hypothesis would repeat a kernel several times over.
        tried.add(family)
        hypothesis.note(script(spec))
        try:
            took_dma, _ = check(spec)
        except StockFailsError:
            outcomes["stock fails"] += 1
        except Exception:
            failures.append(spec)
            raise
        else:
            outcomes["DMA" if took_dma else "declined"] += 1

    run()
    print(outcomes)
    assert outcomes["DMA"] >= 0.4 * examples, outcomes
    assert outcomes["stock fails"] <= 0.05 * examples + 1, outcomes


RARE = {
    "a descriptor's rows, scaled and summed in stock's order": Spec(
        arch="gfx942", form="host descriptor", use="sum", row_mask="negative", column_mask="bound", rough=True
    ),
    "a descriptor's gather in a loop that runs once": Spec(
        mode="auto", ring="early ping-pong", warps=8, form="host descriptor", row_mask="negative", column_mask="bound"
    ),
    "zeros pending across the back edge": Spec(
        arch="gfx90a", columns=256, branch="loaded", table="over 2 GiB", row_mask="negative"
    ),
    "a scatter in a flattened loop, whose first pointers are poison": Spec(
        stages=3, use="store", dtype="float8_e5m2", rows=32, columns=16, transposed=True, walk="rows", loop="count",
        around="flattened", hoisted=False, index="int16", index_load="broadcast", arithmetic="select",
        row_mask="sentinel", column_mask="shrinking", ragged_columns=True, seed=25,
    ),
    "a scalar base below zero": Spec(
        mode="auto", ring="early", warps=8, form="view", use="hash", rows=4, columns=2, loop="count", widened=True,
        order="columns first", row_mask="sentinel", column_mask="bound", epilogue="scatter", seed=40,
    ),
    "a mask that stock converts to an operand's layout": Spec(
        arch="gfx90a", engine="dma", stages=1, dtype="float32", columns=64, transposed=True, walk="rows", loop="staged",
        index_load="broadcast", arithmetic="lookup", page=64, slots=True, ragged_start=True, stride="hinted",
        column="drifting", row_mask="bound and negative", column_mask="bound", extra_mask="triangle", other="None",
        convert="row scale", seed=2,
    ),
    "an exchange between lanes with one unused result, on which LLVM would abort": Spec(
        arch="gfx950", mode="auto", ring="early", warps=1, stages=3, use="softmax", columns=64, around="flattened",
        branch="loaded", carried=True, after_expand=True, tall=True, order="offsets first", row_mask="bound",
        extra_mask="scalar", other="-inf", partner="descriptor", convert="scale", rough=True,
        queries="masked but stored", sharp=True, seed=20,
    ),
    "a product that stock's binary never fuses": Spec(
        arch="gfx90a", stages=1, use="softmax", columns=64, walk="rows", row_mask="bound", rough=True, seed=57
    ),
    "a product that passes through a sum of one term": Spec(
        use="sum", rows=1, pieces=2, widened=True, table="over 4 GiB", column_mask="bound", rough=True
    ),
    "branches that differ only in a descriptor": Spec(
        use="hash", rows=4, widened=True, table="over 4 GiB", column_mask="shrinking"
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", RARE)
def test_a_rare_draw(case):
    took_dma, _ = check(RARE[case])
    assert took_dma


UNEVENLY_FUSED = {
    "in half of a tile": Spec(
        arch="gfx950", mode="auto", ring="early", sibling="stock", warps=2, stages=3, form="host descriptor",
        use="softmax", rows=128, loop="wide", row_mask="negative", column_mask="bound", partner="before loop",
        rough=True, seed=52,
    ),
    "in a reduction": Spec(
        arch="gfx90a", use="sum", dtype="float64", columns=128, table="over 2 GiB", extra_mask="triangle", rough=True
    ),
    "in the loop, and not in the iteration that stock peels off": Spec(
        arch="gfx942", stages=3, use="softmax", dtype="float8_e4m3fn", columns=16, pieces=2, walk="rows", loop="wide",
        index="uint16", index_load="scalar", widened=True, page=16, slots=True, order="offsets first",
        row_mask="loaded", column_mask="shrinking", other="1", convert="cast", rough=True, seed=32,
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", UNEVENLY_FUSED)
def test_a_kernel_keeps_stocks_binary_if_that_fuses_only_some_products(case):
    took_dma, sites = check(UNEVENLY_FUSED[case])
    assert not took_dma and any(UNEVEN in site.reason for site in sites)


def test_a_recipe_that_keeps_all_waves_keeps_the_bits_of_the_other_binaries():
    spec = Spec(
        arch="gfx90a", mode="auto", sibling="all waves", form="host descriptor", use="softmax", pieces=2,
        loop="backward", row_mask="negative", column_mask="bound", rough=True, seed=57,
    )  # fmt: skip
    assert check(spec)[1]


@pytest.mark.slow
def test_a_loop_may_fetch_more_values_ahead_than_a_wave_has_registers():
    spec = Spec(
        mode="auto", ring="single", engine="registers", warps=2, stages=4, use="softmax", dtype="int8", rows=128,
        columns=64, transposed=True, walk="rows", branch="loaded", carried=True, index_load="scalar", page=128,
        slots=True, table="over 2 GiB", base="chosen", row_mask="negative", extra_mask="triangle",
        spelling="difference", ragged_columns=True, partner="gathered", convert="masked scale", sibling="one wave",
        seed=38,
    )  # fmt: skip
    assert check(spec)[0]
