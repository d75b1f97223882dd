"""Finds the slides of a PACS by DICOMweb search, and has the planner consider each."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from siteblind.gateway.config import Config
from siteblind.gateway.intake.decision_cache import DecisionCache
from siteblind.gateway.intake.listing import PATIENT_KEYS, SeriesEntry, patient_digest, study_filters
from siteblind.gateway.intake.planned_headers import PlannedHeaders
from siteblind.gateway.jobs.inbox import is_uid
from siteblind.gateway.jobs.planner import Decision, FoundSeries, Planner
from siteblind.gateway.jobs.queue import JobQueue
from siteblind.gateway.jobs.state import DAY_S
from siteblind.slides.dicom.web_client import DicomWeb, as_pacs_errors, first_value

MOST_POLLED_JOBS = 500
"""Polling queues no more than this. The rest stay in the PACS for a later round."""
PAGE = 200


class PacsPoller:
    def __init__(self, config: Config, name: str, jobs: JobQueue, planner: Planner) -> None:
        self._config, self._name, self._jobs, self._planner = config, name, jobs, planner
        self._web, self._decisions = config.pacs[name].web(), DecisionCache(planner, DAY_S)
        self._first_seen: dict[tuple[str, int | None], float] = {}
        self._planned = PlannedHeaders()

    def poll(self) -> None:
        filters = study_filters(self._config.pacs[self._name])
        queued, model_ids = set(self._jobs.unfinished()), self._planner.model_ids()
        first_seen, now = {}, time.monotonic()
        for entry in slide_series(self._web, filters) if any(model_ids.values()) else ():
            if len(queued) >= MOST_POLLED_JOBS:
                return
            if not (is_uid(entry.study) and is_uid(entry.uid)):
                continue
            first_seen[entry.uid, entry.instances] = since = self._first_seen.get((entry.uid, entry.instances), now)
            seen = self.find_series(
                entry.study, entry.uid, entry.instances, now - since >= self._config.intake.patience_s
            )
            seen = replace(seen, is_polled=True, listed_patient=entry.patient, headers=partial(self._to_plan, entry))
            if self._decisions.of(seen, model_ids, entry.uid in queued) == Decision.QUEUED:
                queued.add(entry.uid)
            else:
                self._planned.take(entry.uid)
        self._first_seen = first_seen

    def find_series(
        self, study: str, series: str, instances: int | None = None, is_overdue: bool = True
    ) -> FoundSeries:
        headers: Callable[[], list[Any]] = partial(self._fetch, study, series)
        return FoundSeries(series, self._name, "dicomweb", self._name, (study, instances), is_overdue, headers)

    def headers(self, study: str, series: str) -> list[Any]:
        """Give a job the headers from which it was planned, unless a search shows that the series has changed."""
        if planned := self._planned.take(series):
            entry, headers = planned
            if entry in slide_series(self._web, {"StudyInstanceUID": study, "SeriesInstanceUID": series}):
                return headers
        return self._fetch(study, series)

    def _to_plan(self, entry: SeriesEntry) -> list[Any]:
        self._planned.keep(entry, headers := self._fetch(entry.study, entry.uid))
        return headers

    def _fetch(self, study: str, series: str) -> list[Any]:
        self._planned.take(series)
        return self._web.headers(study, series)


def slide_series(web: DicomWeb, filters: dict[str, str]) -> Iterator[SeriesEntry]:
    """Search for slides page by page. A PACS may cut a page short, so only one with nothing new is the last."""
    seen, offset = set[str](), 0
    while True:
        with as_pacs_errors():
            page = web.client.search_for_series(
                search_filters={"Modality": "SM", **filters},
                fields=["StudyInstanceUID", "NumberOfSeriesRelatedInstances", *PATIENT_KEYS],
                limit=PAGE,
                offset=offset,
            )
        if not (new := [entry for entry in map(_entry, page) if entry.uid not in seen]):
            return
        seen.update(entry.uid for entry in new)
        offset += len(page)
        yield from new


def _entry(row: dict[str, Any]) -> SeriesEntry:
    study, series, instances = (first_value(row, tag) for tag in ("0020000D", "0020000E", "00201209"))
    return SeriesEntry(
        study, series, instances, patient_digest(study, (first_value(row, tag) for tag in PATIENT_KEYS.values()))
    )
