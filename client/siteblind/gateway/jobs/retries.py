"""What the gateway does about an error: try again, and say no more of it than is safe."""

import logging
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import tenacity
from sqlalchemy.exc import OperationalError

from siteblind import metrics
from siteblind.errors import DecoderError, OutageError, PacsError, ServerError, SiteblindError

log = logging.getLogger(__name__)

DECODER_TRIES = 4
LONGEST_PAUSE_S = 30
PEERS = {PacsError: "pacs", ServerError: "triton", DecoderError: "decoder"}


def safe_message(error: BaseException) -> str:
    """Describe an error for the log. A library's message may name a patient, so only its place is given."""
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
    """Repeats a call for as long as a peer or the disk is down, and up to `tries` times for a peer's other faults."""

    job: str
    tries: int
    note: Callable[[str], None] = lambda cause: None
    """This is called with the cause of each failed try."""

    def __call__[Result](self, attempt: Callable[[], Result]) -> Result:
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
            log.warning("Job %s will be tried again: %s", self.job, safe_message(error))
            self.note(safe_message(error))
            return True

        pause = tenacity.wait_exponential(0.5, max=LONGEST_PAUSE_S)
        return tenacity.Retrying(retry=tenacity.retry_if_exception(goes_on), wait=pause)(attempt)
