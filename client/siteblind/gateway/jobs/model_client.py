"""A model as the gateway sees it: its servers may be down at any time, even at the start."""

import threading
from contextlib import suppress
from typing import cast

from siteblind.errors import ServerError
from siteblind.scoring.local_runner import LocalRunner
from siteblind.scoring.runner import SLIDES_PER_MACHINE
from siteblind.scoring.scorer import Scorer, card_and_tiling
from siteblind.triton.connection import Connection
from siteblind.triton.version import ModelVersion


class ModelClient:
    def __init__(self, connection: Connection) -> None:
        self._runner, self._lock = LocalRunner(connection), threading.Lock()
        self._scorer: Scorer | None = None
        self._known: ModelVersion | None = None
        self.turns = threading.Semaphore(SLIDES_PER_MACHINE)

    def scorer(self) -> Scorer:
        with self._lock:
            self._scorer = self._scorer or Scorer(self._runner)
            return self._scorer

    def fault(self) -> ServerError | None:
        """Return the reason why the model cannot score just now, if there is one."""
        try:
            version = self._runner.connection.version_now()
            card_and_tiling(version)
        except ServerError as error:
            return error
        self._known = version
        return None

    def version(self) -> ModelVersion:
        """Return the version that the servers have or, while they are down, the last that was seen."""
        if (fault := self.fault()) and not self._known:
            raise fault
        return cast(ModelVersion, self._known)

    def id(self) -> str | None:
        with suppress(ServerError):
            return card_and_tiling(self.version())[0].identity.id
        return None
