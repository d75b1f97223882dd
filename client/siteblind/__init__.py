"""The client: tiles slides, streams them to Triton and writes the results."""

from typing import TYPE_CHECKING

from siteblind.lazy import lazy_exports

if TYPE_CHECKING:
    from siteblind.errors import ServerError, SiteblindError, SlideError
    from siteblind.results.folder import ResultFolder
    from siteblind.results.record import SlideRecord, SlideResult
    from siteblind.scoring import Scorer
    from siteblind.tls import Tls

__all__ = ["ResultFolder", "Scorer", "ServerError", "SiteblindError", "SlideError", "SlideRecord", "SlideResult", "Tls"]
__getattr__ = lazy_exports(
    __name__,
    ResultFolder="results.folder",
    Scorer="scoring",
    ServerError="errors",
    SiteblindError="errors",
    SlideError="errors",
    SlideRecord="results.record",
    SlideResult="results.record",
    Tls="tls",
)
