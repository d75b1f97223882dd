"""The two places where series are found, the inbox and a PACS's search, and what follows from each verdict."""

import logging
import time
from collections.abc import Callable
from datetime import date, timedelta
from functools import partial
from typing import Any

from cachetools import TLRUCache
from sqlalchemy.exc import SQLAlchemyError

from siteblind.errors import OutageError, ServerError, SiteblindError
from siteblind.pacs.config import Config
from siteblind.pacs.faults import described
from siteblind.pacs.inbox import Inbox, Instance, is_uid
from siteblind.pacs.jobs import Jobs
from siteblind.pacs.planner import Planner, Sighting, Verdict
from siteblind.pacs.state import DAY_S
from siteblind.slides.dicom_headers import read_header

log = logging.getLogger(__name__)

REMEMBERED = 1_000_000
RECHECK_S = {None: 300, Verdict.UNSCORED: 3600}
INBOX_RECHECK_S = 60
MOST_POLLED_JOBS = 500
"""Polling queues no more than this. The rest stay in the PACS for a later round."""


class Verdicts:
    """Spares the database and the PACS the same question on every round."""

    def __init__(self, planner: Planner, seconds: float) -> None:
        self._planner = planner
        self._known: TLRUCache[tuple[str, str], tuple[int, Verdict | None]] = TLRUCache(
            REMEMBERED, lambda key, known, now: now + min(seconds, RECHECK_S.get(known[1], seconds))
        )

    def of(self, seen: Sighting, model_ids: dict[str, str | None], is_queued: bool) -> Verdict | None:
        """None if the series could not be looked at. It holds up no other, and gets another try."""
        key, basis = (seen.pacs, seen.series), hash((seen.stamp, seen.is_overdue, *model_ids.values()))
        if is_queued:
            self._known.pop(key, None)
            return Verdict.QUEUED
        if (known := self._known.get(key)) and known[0] == basis:
            return known[1]
        try:
            verdict: Verdict | None = self._planner.consider(seen)
        except ServerError:
            return None
        except SQLAlchemyError:
            raise
        except Exception as error:  # noqa: BLE001  # A header can fail in any way at all.
            log.warning("Series %s cannot be examined: %s", seen.series, described(error))
            if not isinstance(error, OutageError):
                self._known[key] = basis, None
            return None
        if verdict != Verdict.QUEUED:
            self._known[key] = basis, verdict
        return verdict


class InboxFeed:
    def __init__(self, config: Config, inbox: Inbox, jobs: Jobs, planner: Planner) -> None:
        self._config, self._inbox, self._jobs, self._planner = config, inbox, jobs, planner
        self._verdicts = Verdicts(planner, INBOX_RECHECK_S)
        self.waiting, self.unexamined_s = 0, 0.0
        """How many series have no job yet, and the age of the oldest that could not even be looked at."""

    def sweep(self) -> None:
        if not (groups := self._groups()):
            self.waiting, self.unexamined_s = 0, 0
            return
        queued, model_ids, waiting, unexamined_s = self._jobs.unfinished(), self._planner.model_ids(), 0, 0.0
        for (series, pacs), instances in groups.items():
            verdict: Verdict | None = Verdict.WAITING
            if (age := time.time() - instances[-1].received) >= self._config.intake.quiet_s:
                verdict = self._verdicts.of(self._sighting(series, pacs, instances), model_ids, series in queued)
            waiting += verdict in (None, Verdict.WAITING)
            unexamined_s = max(unexamined_s, 0 if verdict else age)
            is_expired = verdict == Verdict.UNSCORED and age >= self._config.retention.unscored_days * DAY_S
            for instance in instances if verdict == Verdict.ANSWERED or is_expired else ():
                instance.remove()
        self.waiting, self.unexamined_s = waiting, unexamined_s

    def sighting_of(self, series: str, pacs: str) -> Sighting:
        if not (instances := self._groups().get((series, pacs))):
            raise SiteblindError("The gateway no longer has this slide's pixels; send it again.")
        return self._sighting(series, pacs, instances)

    def _groups(self) -> dict[tuple[str, str], list[Instance]]:
        """What a sender left that is no longer in the config is kept, and not touched."""
        groups: dict[tuple[str, str], list[Instance]] = {}
        pacs_of = self._config.pacs_of_sender
        for series, instances in self._inbox.by_series().items():
            for instance in (each for each in instances if each.sender in pacs_of):
                groups.setdefault((series, pacs_of[instance.sender]), []).append(instance)
        return groups

    def _sighting(self, series: str, pacs: str, instances: list[Instance]) -> Sighting:
        def headers() -> list[Any]:
            newest = {each.uid: each for each in instances}
            return [read_header(each.path) for each in instances if newest[each.uid] is each]

        is_overdue = time.time() - instances[-1].received >= self._config.intake.patience_s
        stamp = tuple((each.uid, each.received) for each in instances)
        return Sighting(series, pacs, "dicom", instances[0].sender, stamp, is_overdue, headers)


class WebFeed:
    def __init__(self, config: Config, name: str, jobs: Jobs, planner: Planner) -> None:
        self._config, self._name, self._jobs, self._planner = config, name, jobs, planner
        self._web, self._verdicts = config.pacs[name].web(), Verdicts(planner, DAY_S)
        self._first_seen: dict[tuple[str, int | None], float] = {}

    def poll(self) -> None:
        days = self._config.pacs[self._name].study_days
        filters = {"StudyDate": f"{date.today() - timedelta(days):%Y%m%d}-"} if days else {}
        queued, model_ids = set(self._jobs.unfinished()), self._planner.model_ids()
        first_seen, now = {}, time.monotonic()
        for entry in self._web.slide_series(filters) if any(model_ids.values()) else ():
            if len(queued) >= MOST_POLLED_JOBS:
                return
            if not (is_uid(entry.study) and is_uid(entry.uid)):
                continue
            first_seen[entry.uid, entry.instances] = since = self._first_seen.get((entry.uid, entry.instances), now)
            seen = self.sighting_of(
                entry.study, entry.uid, entry.instances, now - since >= self._config.intake.patience_s
            )
            if self._verdicts.of(seen, model_ids, entry.uid in queued) == Verdict.QUEUED:
                queued.add(entry.uid)
        self._first_seen = first_seen

    def sighting_of(self, study: str, series: str, instances: int | None = None, is_overdue: bool = True) -> Sighting:
        headers: Callable[[], list[Any]] = partial(self._web.headers, study, series)
        return Sighting(series, self._name, "dicomweb", self._name, (study, instances), is_overdue, headers)
