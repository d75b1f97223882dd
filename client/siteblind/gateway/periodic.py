"""Work that the gateway repeats for as long as it runs."""

import logging
import threading
import time
from collections.abc import Callable

from siteblind import metrics
from siteblind.errors import PacsError
from siteblind.gateway.jobs.retries import safe_message

log = logging.getLogger(__name__)


class PeriodicTask(threading.Thread):
    def __init__(self, name: str, work: Callable[[], None], pause_s: float) -> None:
        super().__init__(name=name, daemon=True)
        self._work, self._pause_s = work, pause_s
        self.last_round = time.monotonic()
        self.fault: str | None = None
        """This is why the last round failed. A fault is logged once, however often it recurs."""

    def run(self) -> None:
        while True:
            self.last_round = time.monotonic()
            try:
                self._work()
                self.fault = None
            except Exception as error:  # noqa: BLE001  # The service goes on, whatever one round meets.
                metrics.RETRIES.labels("pacs").inc(isinstance(error, PacsError))
                earlier, self.fault = self.fault, safe_message(error)
                if self.fault != earlier:
                    log.warning("%s failed, and will be tried again: %s", self.name, self.fault)
            time.sleep(self._pause_s)
