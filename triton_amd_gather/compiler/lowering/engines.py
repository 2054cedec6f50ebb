"""The engines of each target, the preferred ones first."""

from ..planning.engine import Engine
from .load_to_lds import LoadToLds
from .registers import Registers
from .tdm.gather import TdmGather
from .tdm.scatter import TdmScatter
from .tdm.strided import TdmStrided

ENGINES: dict[str, tuple[type[Engine], ...]] = {
    "gfx90a": (LoadToLds, Registers),
    "gfx942": (LoadToLds, Registers),
    "gfx950": (LoadToLds, Registers),
    "gfx1250": (TdmStrided, TdmGather, LoadToLds, Registers, TdmScatter),
}
