"""What the gateway does about an error: try again, and say no more of it than is safe."""

import logging
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import tenacity
from sqlalchemy.exc import OperationalError

from siteblind import metrics
from siteblind.errors import DecoderError, OutageError, PacsError, ServerError, SiteblindError

log = logging.getLogger(__name__)
Result = TypeVar("Result")

DECODER_TRIES = 4
LONGEST_PAUSE_S = 30
PEERS = {PacsError: "pacs", ServerError: "triton", DecoderError: "decoder"}


def described(error: BaseException) -> str:
    """A library's message may quote a patient's name, so of a foreign error only the place is given."""
    if isinstance(error, SiteblindError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}; check the state folder."
    if isinstance(error, OperationalError):
        return "The jobs database cannot be reached or written; check it."
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}."


@dataclass(frozen=True)
class Retrier:
    """Outlasts any outage of a peer or the disk. Other faults of a peer get `tries`, and the decoder's fewer."""

    job: str
    tries: int
    note: Callable[[str], None] = lambda cause: None
    """Told why each try failed."""

    def __call__(self, attempt: Callable[[], Result]) -> Result:
        faults = 0

        def goes_on(error: BaseException) -> bool:
            nonlocal faults
            faults += not isinstance(error, OutageError | OSError)
            peers = [peer for kind, peer in PEERS.items() if isinstance(error, kind)]
            most = DECODER_TRIES if isinstance(error, DecoderError) else self.tries
            if faults >= most or not (peers or isinstance(error, OSError)):
                return False
            for peer in peers:
                metrics.RETRIES.labels(peer).inc()
            log.warning("Job %s will be tried again: %s", self.job, described(error))
            self.note(described(error))
            return True

        pause = tenacity.wait_exponential(0.5, max=LONGEST_PAUSE_S)
        return tenacity.Retrying(retry=tenacity.retry_if_exception(goes_on), wait=pause)(attempt)
