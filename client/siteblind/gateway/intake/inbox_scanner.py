"""Goes through the received instances: it has the planner consider each series, and removes those that are done."""

import time
from typing import Any

from siteblind.errors import SiteblindError
from siteblind.gateway.config import Config
from siteblind.gateway.intake.decision_cache import DecisionCache
from siteblind.gateway.jobs.inbox import Inbox, Instance
from siteblind.gateway.jobs.job import Job
from siteblind.gateway.jobs.planner import Decision, FoundSeries, Planner
from siteblind.gateway.jobs.queue import JobQueue
from siteblind.gateway.jobs.state import DAY_S, State
from siteblind.slides.dicom.headers import read_header

INBOX_RECHECK_S = 60
LATE_PARTS_S = 7200
"""A scored slide that may lack a part is kept this long. A part that comes later still is reported as a failure."""


class InboxScanner:
    def __init__(self, config: Config, state: State, jobs: JobQueue, planner: Planner) -> None:
        self._config, self._inbox, self._jobs, self._planner = config, Inbox(state.inbox), jobs, planner
        self._state = state
        self._decisions = DecisionCache(planner, INBOX_RECHECK_S)
        self.waiting, self.unexamined_s = 0, 0.0
        """These count the series without a job, and give the age of the oldest that could not be looked at."""

    def scan(self) -> None:
        if not (groups := self._groups()):
            self.waiting, self.unexamined_s = 0, 0
            return
        queued, model_ids, waiting, unexamined_s = self._jobs.unfinished(), self._planner.model_ids(), 0, 0.0
        incomplete = self._state.being_fetched()
        for (series, pacs), instances in groups.items():
            decision: Decision | None = Decision.WAITING
            if (
                age := time.time() - instances[-1].received
            ) >= self._config.intake.quiet_s and series not in incomplete:
                decision = self._decisions.of(self._found_series(series, pacs, instances), model_ids, series in queued)
            waiting += decision in (None, Decision.WAITING)
            unexamined_s = max(unexamined_s, 0 if decision else age)
            is_expired = decision == Decision.UNSCORED and age >= self._config.retention.unscored_days * DAY_S
            is_done = decision == Decision.ANSWERED and (age >= LATE_PARTS_S or not self._planner.may_grow(series))
            for instance in instances if is_done or is_expired else ():
                instance.remove()
        self.waiting, self.unexamined_s = waiting, unexamined_s

    def holds(self, job: Job) -> bool:
        """Tell whether the inbox still has all that a job read."""
        held = {each.uid for each in self._groups().get((job.request.series, job.request.pacs), ())}
        return bool(held) and held >= set(job.request.instances)

    def find_series(self, series: str, pacs: str) -> FoundSeries:
        if not (instances := self._groups().get((series, pacs))):
            raise SiteblindError("The gateway no longer has this slide's pixels; send it again.")
        return self._found_series(series, pacs, instances)

    def _groups(self) -> dict[tuple[str, str], list[Instance]]:
        """Group the instances by series and PACS. Those of a sender that has left the config stay untouched."""
        groups: dict[tuple[str, str], list[Instance]] = {}
        pacs_of = self._config.pacs_of_sender
        for series, instances in self._inbox.by_series().items():
            for instance in (each for each in instances if each.sender in pacs_of):
                groups.setdefault((series, pacs_of[instance.sender]), []).append(instance)
        return groups

    def _found_series(self, series: str, pacs: str, instances: list[Instance]) -> FoundSeries:
        def headers() -> list[Any]:
            newest = {each.uid: each for each in instances}
            return [read_header(each.path) for each in instances if newest[each.uid] is each]

        is_overdue = time.time() - instances[-1].received >= self._config.intake.patience_s
        stamp = tuple((each.uid, each.received) for each in instances)
        return FoundSeries(series, pacs, "dicom", instances[0].sender, stamp, is_overdue, headers)
