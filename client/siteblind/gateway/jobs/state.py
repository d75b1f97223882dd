"""The gateway's folder, which several workers may share."""

import fcntl
import os
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal
from uuid import uuid4

from siteblind._util.documents import Document
from siteblind._util.files import write_text
from siteblind.errors import SiteblindError

DATABASE_VARIABLE = "SITEBLIND_DATABASE_URL"
WORKER_VARIABLE = "SITEBLIND_WORKER"
DAY_S = 86_400


class StateFormat(Document):
    format_version: Literal[1] = 1


class State:
    def __init__(self, folder: Path) -> None:
        self.folder, self._marker = folder.absolute(), folder / "gateway.json"
        self.inbox, self.outbox, self.results = (self.folder / name for name in ("inbox", "outbox", "results"))
        self.uncommitted, self.fetched = self.folder / "uncommitted", self.folder / "fetched"
        server = os.environ.get(DATABASE_VARIABLE)
        self._own_database = None if server else self.folder / "jobs.sqlite"
        self.database_url = server or f"sqlite:///{self._own_database}"
        # A worker takes up its unfinished jobs by this name when it starts again.
        self.worker = (os.environ.get(WORKER_VARIABLE) or socket.gethostname()) if server else "only"
        self.incoming = self.folder / "incoming" / self.worker

    def require(self) -> None:
        """Check that this is a gateway's folder with a database, without creating either."""
        self._require_format()
        if self._own_database and not self._own_database.exists():
            raise SiteblindError(f"{self.folder} holds no jobs; set {DATABASE_VARIABLE} as its gateways have it.")

    def _require_format(self) -> None:
        if not self._marker.exists():
            raise SiteblindError(
                f"{self.folder} is no gateway's folder; give the one that the gateway has as `state=`."
            )
        StateFormat.parse(self._marker.read_bytes(), self._marker, SiteblindError)

    def claim(self) -> None:
        """Make the folder if it is new, and hold this worker's name until the process ends."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        if not self._marker.exists():
            write_text(self._marker, StateFormat().to_json())
        self._require_format()
        for folder in (
            self.inbox,
            self.outbox,
            self.results,
            self.uncommitted,
            self.fetched,
            self.incoming.parent,
            self.incoming,
        ):
            folder.mkdir(0o700, exist_ok=True)
        try:
            fcntl.flock(os.open(self.incoming, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SiteblindError(
                f"A gateway is running on {self.folder}; for several, set {DATABASE_VARIABLE} and a "
                f"{WORKER_VARIABLE} name for each."
            ) from None
        remove_older(self.incoming, 0)

    def outbox_file(self, job: str, kind: str) -> Path:
        return self.outbox / f"{job}.{kind}.dcm"

    def outbox_files(self) -> dict[Path, str]:
        """Return each file in the outbox with the id of its job."""
        return {path: path.name.rsplit(".", 2)[0] for path in self.outbox.glob("*.dcm")}

    @contextmanager
    def fetching(self, series: str) -> Iterator[None]:
        """Keep every worker from acting on a series while only a part of it has been fetched."""
        (marker := self.incoming / f"{series}_{uuid4().hex}.fetching").touch()
        try:
            yield
        finally:
            marker.unlink(missing_ok=True)

    def being_fetched(self) -> set[str]:
        return {path.name.partition("_")[0] for path in self.incoming.parent.glob("*/*.fetching")}

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.inbox).free


def remove_older(folder: Path, seconds: float, pattern: str = "*") -> None:
    for path in folder.glob(pattern):
        with suppress(FileNotFoundError):  # Another worker was quicker.
            if path.is_file() and time.time() - path.stat().st_mtime >= seconds:
                path.unlink()
