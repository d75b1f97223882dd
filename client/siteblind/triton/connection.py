"""Streams tiles to one or more Triton servers and returns the outputs in order, whatever happens to a server."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import tenacity

from siteblind import metrics
from siteblind._util.concurrency import in_order
from siteblind._util.tls import Tls
from siteblind.errors import ServerError, ServerOutageError
from siteblind.triton import contract
from siteblind.triton.endpoint import Endpoint, Session
from siteblind.triton.server_pool import ServerPool
from siteblind.triton.version import ModelVersion
from siteblind.types import Floats, Pixels, Result

log = logging.getLogger(__name__)

BATCHES_IN_FLIGHT, MORE_PER_SERVER, MOST_IN_FLIGHT = 6, 3, 24
TRIES_AT_A_FAULT = 3
"""Even an error that is no outage is tried again, because a server that is stopping can give one."""
QUIET_S = 2


class ModelChangedError(ServerOutageError):
    """No server has the version that a slide was begun on, and one has its successor."""


class Connection:
    """Threads may share it. Without progress for `wait_s`, a call ends in `ServerOutageError`."""

    def __init__(
        self,
        addresses: str | Sequence[str],
        tls: Tls | None = None,
        wait_s: float = contract.WAIT_S,
        urgent: bool = False,
    ) -> None:
        self._addresses = ",".join([addresses] if isinstance(addresses, str) else addresses)
        self._servers, self._wait_s = ServerPool(self._addresses.split(","), tls), wait_s
        self._priority = contract.URGENT if urgent else contract.BULK
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._load: Counter[Endpoint] = Counter()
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
    ) -> Generator[dict[str, Floats], None, None]:
        """Yield `outputs` for each batch in order, all from one version, with a bounded number in flight.

        `site` is the number of a hospital profile, for a model that has profiles.
        """
        version, given_up = version or self.version(), threading.Event()
        more = MORE_PER_SERVER * max(0, len(self._able(version, model)) - 1)
        window = min(BATCHES_IN_FLIGHT + more, MOST_IN_FLIGHT)
        pool = ThreadPoolExecutor(window)

        def send(tiles: Pixels) -> dict[str, Floats]:
            return self._with_retries(partial(self._send, version, model, tiles, outputs, site, Counter()), given_up)

        try:
            yield from in_order(lambda tiles: pool.submit(send, tiles), batches, window)
        finally:
            given_up.set()
            pool.shutdown(wait=False)

    def _send(
        self,
        version: ModelVersion,
        model: str,
        tiles: Pixels,
        outputs: Sequence[str],
        site: int | None,
        failures: Counter[Endpoint],
    ) -> dict[str, Floats]:
        """Send a batch to the least busy server. Those that failed it come last, as a failing server is never busy."""
        with self._lock:
            if not (able := self._able(version, model)):
                if model != contract.BACKBONE and self._next_version(version) != version:
                    raise ModelChangedError(f"The model at {self._addresses} keeps changing; score again.")
                raise self._why_none()
            endpoint = min(able, key=lambda each: (failures[each], self._load[each]))
            self._load[endpoint] += 1
        try:
            reply = endpoint.infer(able[endpoint], model, tiles, outputs, self._priority, site)
        except ServerError as error:
            metrics.RETRIES.labels("triton").inc()
            failures[endpoint] += 1
            if not all(failures[each] for each in able):
                raise ServerOutageError(str(error)) from error
            raise
        finally:
            with self._lock:
                self._load -= Counter([endpoint])
        self._last_answer = time.monotonic()
        return reply

    def _sessions(self) -> dict[Endpoint, Session]:
        return {endpoint: session for endpoint in self._servers.endpoints if (session := endpoint.session)}

    def _able(self, version: ModelVersion, model: str) -> dict[Endpoint, Session]:
        return {each: found for each, found in self._sessions().items() if found.version.can_answer(version, model)}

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
        if any(not (each.session or each.fault) for each in self._servers.endpoints):
            return _UndecidedError(f"Triton at {self._addresses} does not answer; see its log.")
        if self._sessions():
            return ServerOutageError(f"{self._addresses} now serves another kind of model or engine; start again.")
        faults = [str(endpoint.fault) for endpoint in self._servers.endpoints]
        return ServerOutageError(faults[0] if faults else f"Cannot reach {self._addresses}; check the host's name.")

    def _with_retries(self, attempt: Callable[[], Result], given_up: threading.Event) -> Result:
        start, faults = time.monotonic(), 0

        def stop(state: tenacity.RetryCallState) -> bool:
            nonlocal faults
            error, waited = (
                state.outcome and state.outcome.exception(),
                time.monotonic() - max(start, self._last_answer),
            )
            faults += not isinstance(error, ServerOutageError)
            if given_up.is_set() or self._closed.is_set() or isinstance(error, ModelChangedError):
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


class _UndecidedError(ServerOutageError):
    """A server has been asked what it serves, and has yet to answer."""
