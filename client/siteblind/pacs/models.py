"""A model as the gateway sees it: its servers may be down at any time, even at the start."""

import threading
from contextlib import suppress

from siteblind.errors import ServerError
from siteblind.scoring import Scorer, card_and_tiling
from siteblind.station import Station
from siteblind.triton.connection import Connection
from siteblind.triton.served import Served


class ServedModel:
    def __init__(self, connection: Connection) -> None:
        self._station, self._lock = Station(connection), threading.Lock()
        self._scorer: Scorer | None = None
        self._known: Served | None = None
        self.turns = threading.Semaphore(Station.slides_at_once)

    def scorer(self) -> Scorer:
        with self._lock:
            self._scorer = self._scorer or Scorer(self._station)
            return self._scorer

    def fault(self) -> ServerError | None:
        """Why it cannot score just now."""
        try:
            version = self._station.connection.served_now()
            card_and_tiling(version)
        except ServerError as error:
            return error
        self._known = version
        return None

    def version(self) -> Served:
        """The last that was seen."""
        if (fault := self.fault()) and not self._known:
            raise fault
        assert self._known
        return self._known

    def id(self) -> str | None:
        with suppress(ServerError):
            return card_and_tiling(self.version())[0].identity.id
        return None
