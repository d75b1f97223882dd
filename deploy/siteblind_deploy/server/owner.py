"""The one place that decides what a dead server means."""

import logging
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack

from siteblind.errors import ServerStoppedError, SiteblindError

log = logging.getLogger(__name__)

type Launch = Callable[[], AbstractContextManager[subprocess.Popen[bytes]]]


class OwnedTriton:
    """Runs a server until it is closed. If it `restarts`, a dead one is launched again, and its clients just go on.

    Once the server is gone for good, `stopped` holds a `ServerStoppedError`. Callers look at nothing else.
    """

    def __init__(self, launch: Launch, address: str, engine: str, restarts: bool) -> None:
        self.address, self.engine, self.stopped = address, engine, Future[None]()
        self._launch, self._restarts = launch, restarts
        self._running, self._lock, self._is_closed = ExitStack(), threading.Lock(), False
        self.process = self._running.enter_context(launch())
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._is_closed = True
        with self._lock:
            self._running.close()

    def _watch(self) -> None:
        while not self.stopped.done():
            self.process.wait()
            with self._lock:
                if self._is_closed:
                    return
                self._running.close()
                if cause := self._restart():
                    self.stopped.set_exception(ServerStoppedError(cause))

    def _restart(self) -> str | None:
        """Launch the server again, or say why not."""
        if not self._restarts:
            return "Triton stopped unexpectedly; see its messages above."
        log.warning("Triton has died, perhaps for lack of memory; starting it again.")
        try:
            self.process = self._running.enter_context(self._launch())
        except (SiteblindError, OSError) as error:
            return f"Triton died, and could not be started again. {error}"
        return None
