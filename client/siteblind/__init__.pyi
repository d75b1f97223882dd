from ._util.tls import Tls as Tls
from .errors import ServerError as ServerError
from .errors import SiteblindError as SiteblindError
from .errors import SlideError as SlideError
from .results.folder import ResultFolder as ResultFolder
from .results.record import SlideRecord as SlideRecord
from .results.result import SlideResult as SlideResult
from .scoring.scorer import Scorer as Scorer
