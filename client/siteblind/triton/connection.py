"""Streams tiles to one or more Triton servers and returns the outputs in order, whatever happens to a server."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import tenacity

from siteblind import metrics
from siteblind._util.concurrency import in_order
from siteblind._util.tls import Tls
from siteblind.errors import ServerCrashError, ServerError, ServerOutageError, ServerStoppedError
from siteblind.triton import contract
from siteblind.triton.endpoint import CutOffError, Endpoint, Session
from siteblind.triton.server_pool import ServerPool
from siteblind.triton.turns import Turns
from siteblind.triton.version import ModelVersion
from siteblind.types import Floats, Pixels

log = logging.getLogger(__name__)

BATCHES_IN_FLIGHT, MORE_PER_SERVER, MOST_IN_FLIGHT = 6, 3, 24
TRIES_AT_A_FAULT = 3
"""Even an error that is no outage is tried again, because a server that is stopping can give one."""
MOST_DEATHS = 2
"""A batch that has met this many may be what kills servers, so no further one gets it."""
QUIET_S = 2


class ModelChangedError(ServerOutageError):
    """No server has the version that a slide was begun on, and one has its successor."""


@dataclass
class _Stream:
    """What the batches of one call to `stream` share."""

    version: ModelVersion
    model: str
    outputs: Sequence[str]
    site: int | None
    given_up: threading.Event = field(default_factory=threading.Event)
    has_killed: bool = False


@dataclass
class _Batch:
    tiles: Pixels
    failures: Counter[Endpoint] = field(default_factory=Counter)
    deaths: set[str | Session] = field(default_factory=set)
    """These starts of servers broke off while they had it. A network that drops the same one twice counts once."""


class Connection:
    """Threads may share it. Without progress for `wait_s`, a call ends in `ServerOutageError`.

    For a server that this program started, `stopped` is its owner's word that waiting is of no use.
    """

    def __init__(
        self,
        addresses: str | Sequence[str],
        tls: Tls | None = None,
        wait_s: float = contract.WAIT_S,
        urgent: bool = False,
        stopped: Future[None] | None = None,
    ) -> None:
        self._addresses = ",".join([addresses] if isinstance(addresses, str) else addresses)
        self._servers, self._wait_s = ServerPool(self._addresses.split(","), tls), wait_s
        self._priority = contract.URGENT if urgent else contract.BULK
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._turns, self._stopped = Turns[Endpoint](), stopped
        self._current: ModelVersion | None = None
        self._last_answer, self._is_waiting = 0.0, False

    def close(self) -> None:
        self._closed.set()
        self._servers.close()

    def version(self) -> ModelVersion:
        """Return the version for new work: the last one used while any server has it, and then its successor."""
        return self._with_retries(self.version_now, self._closed)

    def version_now(self) -> ModelVersion:
        """Return the same as `version`, but fail at once if no server answers."""
        with self._lock:
            earlier = self._current
            self._current = self._next_version(earlier) if earlier else self._first_version()
            if earlier != self._current:
                self._current.mark_in_use(earlier)
            return self._current

    def stream(
        self,
        model: str,
        batches: Iterable[Pixels],
        outputs: Sequence[str],
        version: ModelVersion | None = None,
        site: int | None = None,
    ) -> Generator[dict[str, Floats]]:
        """Yield `outputs` for each batch in order, all from one version, with a bounded number in flight.

        `site` is the number of a hospital profile, for a model that has profiles.
        """
        stream = _Stream(version or self.version(), model, outputs, site)
        more = MORE_PER_SERVER * max(0, len(self._able(stream)) - 1)
        window = min(BATCHES_IN_FLIGHT + more, MOST_IN_FLIGHT)
        pool = ThreadPoolExecutor(window)

        def send(tiles: Pixels) -> dict[str, Floats]:
            return self._with_retries(partial(self._send, stream, _Batch(tiles)), stream.given_up)

        try:
            yield from in_order(lambda tiles: pool.submit(send, tiles), batches, window)
        finally:
            stream.given_up.set()
            pool.shutdown(wait=False)

    def _send(self, stream: _Stream, batch: _Batch) -> dict[str, Floats]:
        """Try a batch once. After a death it goes alone, so that a second one shows which batch is the cause."""
        with self._lock:
            _require_harmless(stream)
            if not (able := self._able(stream)):
                if stream.model != contract.BACKBONE and self._next_version(stream.version) != stream.version:
                    raise ModelChangedError(f"The model at {self._addresses} keeps changing; score again.")
                raise self._why_none()
        with self._turns.turn({each: batch.failures[each] for each in able}, alone=bool(batch.deaths)) as endpoint:
            _require_harmless(stream)
            if (session := able[endpoint]) is not endpoint.session:  # It failed while this batch waited.
                raise ServerOutageError(f"Triton at {endpoint.address} has stopped answering; see its log.")
            try:
                reply = endpoint.infer(session, stream.model, batch.tiles, stream.outputs, self._priority, stream.site)
            except ServerError as error:
                metrics.RETRIES.labels("triton").inc()
                batch.failures[endpoint] += 1
                if isinstance(error, CutOffError):
                    batch.deaths.add(session.instance or session)
                    stream.has_killed |= len(batch.deaths) >= MOST_DEATHS
                    _require_harmless(stream)
                if not all(batch.failures[each] for each in able):
                    raise ServerOutageError(str(error)) from error
                raise
        self._last_answer = time.monotonic()
        return reply

    def _sessions(self) -> dict[Endpoint, Session]:
        return {endpoint: session for endpoint in self._servers.endpoints if (session := endpoint.session)}

    def _able(self, stream: _Stream) -> dict[Endpoint, Session]:
        sessions = self._sessions().items()
        return {each: found for each, found in sessions if found.version.can_answer(stream.version, stream.model)}

    def _first_version(self) -> ModelVersion:
        """Return the version of the first server that answers, in the order given."""
        endpoints = self._servers.endpoints
        for endpoint in endpoints:
            if session := endpoint.session:
                return session.version
            if not endpoint.fault:
                raise _UndecidedError(f"Triton at {endpoint.address} does not answer; check the address.")
        # At first contact, the wrong kind of server is a mistake that waiting will not mend.
        faults = [fault for each in endpoints if (fault := each.fault) and not isinstance(fault, ServerOutageError)]
        raise ServerError(str(faults[0])) if faults else self._why_none()

    def _next_version(self, earlier: ModelVersion) -> ModelVersion:
        versions = [session.version for session in self._sessions().values()]
        if earlier in versions:
            return earlier
        is_settled = all(each.session or each.fault for each in self._servers.endpoints)
        if is_settled and (successors := [version for version in versions if version.can_replace(earlier)]):
            return successors[0]
        raise self._why_none()

    def _why_none(self) -> ServerOutageError:
        if self._stopped and self._stopped.done():
            return ServerStoppedError(str(self._stopped.exception()))
        if any(not (each.session or each.fault) for each in self._servers.endpoints):
            return _UndecidedError(f"Triton at {self._addresses} does not answer; see its log.")
        if self._sessions():
            return ServerOutageError(f"{self._addresses} now serves another kind of model or engine; start again.")
        faults = [str(endpoint.fault) for endpoint in self._servers.endpoints]
        return ServerOutageError(faults[0] if faults else f"Cannot reach {self._addresses}; check the host's name.")

    def _with_retries[Result](self, attempt: Callable[[], Result], given_up: threading.Event) -> Result:
        start, faults = time.monotonic(), 0

        def stop(state: tenacity.RetryCallState) -> bool:
            nonlocal faults
            error, waited = (
                state.outcome and state.outcome.exception(),
                time.monotonic() - max(start, self._last_answer),
            )
            faults += not isinstance(error, ServerOutageError)
            if given_up.is_set() or self._closed.is_set() or isinstance(error, ModelChangedError | ServerStoppedError):
                return True
            if QUIET_S < waited < self._wait_s and not self._is_waiting:
                self._is_waiting = True
                log.warning("%s Waiting up to %.0f s.", error, self._wait_s)
            # However short the wait, a server gets the time to give its first answer.
            limit = max(self._wait_s, 15) if isinstance(error, _UndecidedError) else self._wait_s
            return faults >= TRIES_AT_A_FAULT or waited >= limit

        result = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(ServerError),
            wait=tenacity.wait_random_exponential(0.005, max=1),
            stop=stop,
            reraise=True,
        )(attempt)
        self._is_waiting = False
        return result


def _require_harmless(stream: _Stream) -> None:
    if stream.has_killed:
        raise ServerCrashError("Triton died twice on the same tiles; see the server's log, and try them again.")


class _UndecidedError(ServerOutageError):
    """A server has been asked what it serves, and has yet to answer."""
