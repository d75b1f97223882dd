"""Polls a PACS without DICOMweb, and fetches its new slides into the inbox, from where they go the usual way."""

import time
from collections.abc import Callable

from siteblind._util.files import short_digest, write_text
from siteblind.errors import PacsError, PacsOutageError
from siteblind.gateway.intake.listing import SeriesEntry
from siteblind.gateway.intake.query import QueryClient
from siteblind.gateway.jobs.inbox import is_uid
from siteblind.gateway.jobs.queue import JobQueue
from siteblind.gateway.jobs.state import State

MOST_UNFINISHED, PAUSE_S = 8, 1
"""Fetching waits while the queue is this long, because each slide takes room on the disk."""


class PacsFetcher:
    """A small file for each series holds how the search listed it when it was fetched."""

    def __init__(self, name: str, client: QueryClient, state: State, jobs: JobQueue, room: Callable[[], float]) -> None:
        self._name, self._client, self._state, self._jobs, self._room = name, client, state, jobs, room

    def poll(self) -> None:
        """One series that cannot be fetched does not hold back the others."""
        faults = []
        for entry in self._client.slide_series():
            try:
                if is_uid(entry.study) and is_uid(entry.uid):
                    self._fetch_if_changed(entry)
            except PacsOutageError:
                raise
            except PacsError as error:
                faults.append(PacsError(f"Series {entry.uid}: {error}"))
        if faults:
            raise faults[0]

    def _fetch_if_changed(self, entry: SeriesEntry) -> None:
        record = self._state.fetched / short_digest(self._name, entry.study, entry.uid)
        listed = short_digest(entry.instances and int(entry.instances), entry.patient)
        if record.exists() and record.read_text() == listed:
            return
        if record.exists() or not self._was_sent(entry):
            while len(self._jobs.unfinished()) >= MOST_UNFINISHED or self._room() <= 0:
                time.sleep(PAUSE_S)
            with self._state.fetching(entry.uid):
                self._client.retrieve(entry.study, entry.uid)
        write_text(record, listed)

    def _was_sent(self, entry: SeriesEntry) -> bool:
        own = [job for job in self._jobs.history(entry.uid) if job.request.pacs == self._name]
        return bool(own) and own[-1].request.study == entry.study and own[-1].is_answered
