"""The instruction set, one family to a file. Importing a file adds its builders to the decoder's table."""

from ..assembly import Instruction
from ..errors import UnsupportedError
from ..operation import Operation
from ..wave import Wave
from . import barriers, control, convert, crosslane, ds, matrix, packed, scalar, tdm, vector, vmem
from .control import nothing
from .decoder import Context, Decoder, build

__all__ = [
    "Context", "barriers", "control", "convert", "crosslane", "decode", "ds", "matrix", "nothing", "packed",
    "scalar", "tdm", "vector", "vmem",
]  # fmt: skip


def decode(instruction: Instruction, context: Context) -> Operation:
    """An instruction that is not modelled decodes to an operation that raises when it is reached."""
    operation = Operation(instruction)
    try:
        if "::" in instruction.text:
            operation.run = vector.dual(operation, context)
        else:
            operation.run = build(Decoder(instruction.text, operation, context))
    except UnsupportedError as error:
        reason = str(error)

        def refuse(w: Wave) -> None:
            raise UnsupportedError(reason)

        operation.run, operation.together = refuse, False
    return operation
