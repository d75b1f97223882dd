"""Answers an operator who asks for a series to be scored, from the inbox or else from its PACS."""

from dataclasses import dataclass, replace

from siteblind.errors import PacsError, SiteblindError
from siteblind.gateway.intake.inbox_scanner import InboxScanner
from siteblind.gateway.intake.poller import PacsPoller
from siteblind.gateway.intake.query import QueryClient
from siteblind.gateway.jobs.planner import FoundSeries, Planner
from siteblind.gateway.jobs.queue import JobQueue
from siteblind.gateway.jobs.state import State


@dataclass(frozen=True)
class OnRequest:
    state: State
    jobs: JobQueue
    planner: Planner
    inbox: InboxScanner
    webs: dict[str, PacsPoller]
    queries: dict[str, QueryClient]
    """These are for the PACS that have no DICOMweb."""

    def answer(self, pacs: str, study: str | None, series: str, again: bool) -> str:
        """Without a `study`, the series is one that has had a job."""
        if study is None:
            last = self.jobs.history(series)[-1]
            if self.inbox.holds(last):
                return self._considered(self.inbox.find_series(series, pacs), again)
            study = last.request.study
        names = list(self.webs or self.queries)
        if (pacs := pacs or (names[0] if len(names) == 1 else "")) in self.webs:
            return self._considered(self.webs[pacs].find_series(study, series), again)
        if pacs not in self.queries:
            raise SiteblindError(f"Name a PACS with `pacs=`: {', '.join([*self.webs, *self.queries])}.")
        with self.state.fetching(series):
            try:
                self.queries[pacs].retrieve(study, series)
            except PacsError as error:  # An operator is waiting, so not even an outage is sat out.
                raise SiteblindError(f"The gateway lacks this slide's pixels. {error} Or send it again.") from None
            return self._considered(replace(self.inbox.find_series(series, pacs), is_overdue=True), again)

    def _considered(self, seen: FoundSeries, again: bool) -> str:
        if not (headers := seen.headers()):
            raise SiteblindError("That series has no whole-slide image; check its UID, or send it again.")
        return self.planner.consider(replace(seen, headers=lambda: headers), again).value
