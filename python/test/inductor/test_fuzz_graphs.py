"""Random graphs give eager's results and gradients.

For a long run:  cd python/test && python -m support.graph_fuzzing 1000 500
"""

import pytest
from support.graph_fuzzing.compare import check
from support.graph_fuzzing.graphs import draw

pytestmark = pytest.mark.simulator_only

FEW = (0, 6, 41, 42)
"""Between them they have extreme values, overlapping arguments, and writes before the backward pass."""
MORE = (*range(7, 17), 200060, 300005, 400327)
"""The last three have a bias that the partitioner would keep though eager does not, one that overlaps `dest`, and a
factor that stock's backward pass keeps."""


@pytest.mark.parametrize("seeds", [FEW, pytest.param(MORE, marks=pytest.mark.slow)], ids=["few", "more"])
def test_compiled_graphs_equal_eager(seeds):
    fused = [check(draw(seed)).fused for seed in seeds]
    assert sum(fused) >= 0.75 * len(seeds)
