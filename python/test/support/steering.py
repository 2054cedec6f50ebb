"""Makes `auto` take a form or an engine that it would take only at other sizes. Compiles must miss the cache."""

import contextlib
from unittest import mock

from triton_amd_gather.compiler.lowering.engines import ENGINES
from triton_amd_gather.compiler.planning import cost, rings

FORMS = {
    "plain": lambda form: form.depth > 1 and not form.refills_early and not form.slices,
    "single": lambda form: not form.distance,
    "early": lambda form: form.refills_early and not form.slices,
    "ping-pong": lambda form: form.slices and not form.refills_early,
    "early ping-pong": lambda form: form.slices and form.refills_early,
}


@contextlib.contextmanager
def steered(ring="as planned", engine="any"):
    every_form = rings.forms

    def forms(*arguments):
        return list(filter(FORMS[ring], every_form(*arguments))) or every_form(*arguments)

    with contextlib.ExitStack() as stack:
        if ring in FORMS:
            stack.enter_context(mock.patch.object(rings, "forms", forms))
            for check in ("check", "check_registers", "check_compiled"):
                stack.enter_context(mock.patch.object(cost, check, return_value=None))
        for kind in ENGINES["gfx1250"] if engine == "registers" else ():
            stack.enter_context(mock.patch.object(kind, "suits", return_value=not kind.is_dma))
        yield
