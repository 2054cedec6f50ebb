"""An op is harmless only if it is known to be."""

import pytest

from triton_amd_gather.compiler.analysis.effects import may_write
from triton_amd_gather.compiler.ir import Op


@pytest.mark.parametrize("name", ["tt.store", "tt.atomic_cas", "tt.call", "tt.descriptor_reduce", "tt.fill", "new.op"])
def test_a_writer_or_a_stranger_may_write(name):
    assert may_write(Op(name))


@pytest.mark.parametrize("name", ["tt.load", "tt.dot", "arith.addi", "scf.for", "ttg.local_store", "tt.assert"])
def test_a_known_op_does_not(name):
    assert not may_write(Op(name))


def test_inline_assembly_is_taken_at_its_word():
    assert [may_write(Op("tt.elementwise_inline_asm", [], {"pure": p})) for p in ("true", "false")] == [False, True]
