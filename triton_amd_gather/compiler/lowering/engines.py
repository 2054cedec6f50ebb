"""The engines of each target, the preferred ones first."""

from ..planning.engine import Engine
from .load_to_lds import LoadToLds
from .tdm.gather import TdmGather
from .tdm.scatter import TdmScatter
from .tdm.strided import TdmStrided

ENGINES: dict[str, tuple[type[Engine], ...]] = {
    "gfx90a": (LoadToLds,),
    "gfx942": (LoadToLds,),
    "gfx950": (LoadToLds,),
    "gfx1250": (TdmStrided, TdmGather, LoadToLds, TdmScatter),
}
