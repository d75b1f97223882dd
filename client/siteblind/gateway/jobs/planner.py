"""Decides whether a series needs a job. The inbox, the poller and `siteblind jobs` all come here."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from itertools import takewhile
from typing import Any, Literal

from siteblind._util.files import short_digest
from siteblind.gateway.config import Config
from siteblind.gateway.jobs.job import Job, Request
from siteblind.gateway.jobs.levels import open_levels, usable_levels
from siteblind.gateway.jobs.model_client import ModelClient
from siteblind.gateway.jobs.queue import JobQueue
from siteblind.gateway.jobs.routing import route
from siteblind.gateway.reports.lineage import SentReport, subject_of
from siteblind.scoring.scorer import card_and_tiling
from siteblind.slides.dicom.headers import INCOMPLETE, is_volume, size_of
from siteblind.status import JobState


class Decision(Enum):
    WAITING = "waiting for a level that the model can use"
    QUEUED = "queued"
    ANSWERED = "scored already"
    UNSCORED = "failed or skipped already"
    SET_ASIDE = "set aside"


@dataclass(frozen=True)
class FoundSeries:
    series: str
    pacs: str
    via: Literal["dicom", "dicomweb"]
    sender: str
    stamp: object
    """This value changes whenever the series does."""
    is_overdue: bool
    """Nothing has arrived for so long that nothing more will."""
    headers: Callable[[], list[Any]]
    """This fetches the headers, with the newest last."""
    is_polled: bool = False
    """Nobody has sent or named the series, so a score by any model will do."""
    listed_patient: str | None = None


class Planner:
    def __init__(self, config: Config, jobs: JobQueue, models: dict[str, ModelClient]) -> None:
        self._config, self._jobs, self._models = config, jobs, models
        self._rules = short_digest([rule.model_dump(exclude_defaults=True) for rule in config.rules])

    def model_ids(self) -> dict[str, str | None]:
        return {name: model.id() for name, model in self._models.items()}

    def consider(self, seen: FoundSeries, again: bool = False) -> Decision:
        """Submits a job if one is due, or if asked to do so `again`. Raises `OutageError` until the model is known."""
        history, stamp = self._jobs.history(seen.series), short_digest(seen.pacs, seen.stamp, self._rules)
        if history and not history[-1].is_finished:
            return Decision.QUEUED
        own = [job for job in history if job.request.pacs == seen.pacs]
        earlier = [] if again else own
        latest = [job for job in earlier if job.request.via == seen.via][-1:]
        same = [job for job in latest if job.request.stamp == stamp and self._still_holds(job, seen)]
        # A search shows only how many instances there are, so a failed series may have been replaced unseen.
        if same and not (seen.via == "dicomweb" and same[0].state == JobState.DELIVERED and not same[0].is_answered):
            return _decision_of(same[0])
        decision = self._decide(seen, stamp, earlier)
        if isinstance(decision, Decision):
            return decision
        if same and _is_same_input(decision, same[0].request):
            return Decision.UNSCORED
        self._jobs.submit(decision.model_copy(update={"last": self._last_report(own)}), len(history) + 1)
        return Decision.QUEUED

    def may_grow(self, series: str) -> bool:
        """Tell whether a further instance could change the series' score, for which the others would be needed."""
        return any(job.request.open_levels for job in self._jobs.history(series)[-1:])

    def _last_report(self, jobs: list[Job]) -> SentReport | None:
        if jobs and jobs[-1].needs_notice and jobs[-1].sent is None:  # The notice must not come after its successor.
            self._jobs.notify(jobs[-1])
            return jobs[-1].notice
        return next((job.sent for job in reversed(jobs) if job.sent), None)

    def _decide(self, seen: FoundSeries, stamp: str, earlier: list[Job]) -> Request | Decision:
        if not (headers := seen.headers()):
            return Decision.UNSCORED
        # A slide that was filed under the wrong patient comes again, in the same study or another.
        newest = (volumes := list(filter(is_volume, headers)) or headers)[-1]
        study, subject = str(newest.StudyInstanceUID), subject_of(newest)
        headers = [each for each in headers if (each.StudyInstanceUID, subject_of(each)) == (study, subject)]
        # Jobs of 0.2.1 do not say whose slide it was, so one that is sent again may be a correction.
        known = (subject,) if seen.via == "dicom" else (subject, None)
        since = takewhile(lambda job: job.request.study == study and job.request.subject in known, reversed(earlier))
        answered = [job for job in (since if is_volume(volumes[0]) else reversed(earlier)) if job.is_answered][::-1]
        rule = route(self._config, headers, seen.sender)
        request = Request(
            series=seen.series,
            study=study,
            pacs=seen.pacs,
            via=seen.via,
            site=rule.site if rule and rule.site else seen.sender,
            stamp=stamp,
            subject=subject,
            listed_patient=seen.listed_patient,
        )
        if rule is None:
            return Decision.ANSWERED if answered else request
        card, tiling = card_and_tiling(self._models[rule.model].version())
        # Only the latest report is current, so an earlier score by this model does not count after another's.
        latest = answered[-1].outcome if answered else None
        own = answered if seen.is_polled or (latest and latest.model_id == card.identity.id) else []
        last = own[-1].request if own else request
        if any(_adds_to(last, header) for header in headers):  # The earlier score was of a part of the slide.
            own, answered = [], []
            if not set(last.instances) <= {header.SOPInstanceUID for header in headers}:
                partial = {"model": rule.model, "instances": (str(headers[-1].SOPInstanceUID),), "fault": INCOMPLETE}
                return request.model_copy(update=partial) if seen.is_overdue else Decision.WAITING
        best = min((job.request.enlargement or 1 for job in own), default=None)
        if best == 1:
            return Decision.ANSWERED
        if (levels := usable_levels(headers, tiling, seen.is_overdue)) is None:
            return Decision.WAITING
        # What trickles in after a score, such as the label, must not follow it with a failure.
        if (answered and levels.enlargement is None) or (best and levels.enlargement and levels.enlargement >= best):
            return Decision.ANSWERED
        found: dict[str, object] = {"instances": tuple(map(str, levels.instances)), "enlargement": levels.enlargement}
        found["open_levels"] = open_levels([header for header in headers if header.SOPInstanceUID in levels.instances])
        return request.model_copy(update={"model": rule.model, "fault": levels.fault, **found})

    def _still_holds(self, job: Job, seen: FoundSeries) -> bool:
        """Tell whether a job for the same instances also had the same patient and, if one was asked for, model."""
        if seen.listed_patient and job.request.listed_patient not in (None, seen.listed_patient):
            return False
        if seen.is_polled or seen.via == "dicom" or job.state != JobState.DELIVERED or not job.outcome:
            return True
        model = self._models.get(job.request.model or "")
        return model is not None and model.id() in (None, job.outcome.model_id)


def _is_same_input(new: Request, old: Request) -> bool:
    return set(new.instances) == set(old.instances) and old.subject in (None, new.subject)


def _adds_to(scored: Request, header: Any) -> bool:
    return (
        is_volume(header) and size_of(header)[0] in scored.open_levels and header.SOPInstanceUID not in scored.instances
    )


def _decision_of(job: Job) -> Decision:
    if job.state == JobState.SET_ASIDE:
        return Decision.SET_ASIDE
    return Decision.ANSWERED if job.is_answered else Decision.UNSCORED
