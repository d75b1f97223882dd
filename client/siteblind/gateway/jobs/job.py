"""What is stored of a job. It names the slide by UIDs and digests alone."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from siteblind._util.documents import Document
from siteblind.gateway.reports.lineage import SentReport, next_report
from siteblind.status import JobState, Status


class Request(Document):
    """A job's stored input."""

    series: str
    study: str
    pacs: str
    via: Literal["dicom", "dicomweb"]
    site: str
    stamp: str
    """This digest changes whenever the series or the rules do."""
    model: str | None = None
    """This is the model's name in the config, or None if no rule matches."""
    instances: tuple[str, ...] = ()
    enlargement: float | None = None
    fault: str | None = None
    open_levels: tuple[int, ...] = ()
    """These are the widths of the levels to which a later instance could add frames."""
    subject: str | None = None
    """This is a digest of the patient and the specimen in the header. Jobs of 0.2.1 lack it and the following."""
    listed_patient: str | None = None
    """This is a digest of the patient that a search gave for the series."""
    last: SentReport | None = None
    """This is the slide's latest report, which the job's own replaces."""


class Outcome(Document):
    status: Status
    error: str | None = None
    tiles: int = 0
    model_name: str | None = None
    model_id: str | None = None
    adaptor_sha256: str | None = None
    encoder_sha256: str | None = None
    engine: str | None = None
    objects: dict[str, str] | None = None
    """This gives the SOP Instance UID of each kind of object."""
    sent: SentReport | None = None


@dataclass(frozen=True)
class Job:
    id: str
    state: JobState
    request: Request
    outcome: Outcome | None
    problem: str | None
    """This says why the job was set aside, or why it last had to be tried again."""
    created: datetime
    updated: datetime
    worker: str | None
    has_notice: bool = False
    """The job was set aside, and the PACS has been told so or is about to be."""

    @property
    def needs_notice(self) -> bool:
        return self.state == JobState.SET_ASIDE and self.outcome is None

    @property
    def notice(self) -> SentReport:
        return next_report(self.request.study, self.request.series, f"{self.id} set aside", self.request.last)

    @property
    def sent(self) -> SentReport | None:
        """This is the report that the job gave the PACS, if it gave one."""
        request, outcome = self.request, self.outcome
        if not (outcome and outcome.objects):
            return self.notice if self.has_notice else None
        # 0.2.1 kept only the instance's UID, and derived all UIDs from this key.
        parts = (outcome.model_id, outcome.status, outcome.error, float(request.enlargement or 1))
        return outcome.sent or SentReport.of(
            request.study, "|".join(map(str, (f"{request.study}/{request.series}", *parts)))
        )

    @property
    def is_finished(self) -> bool:
        return self.state in (JobState.DELIVERED, JobState.SKIPPED, JobState.SET_ASIDE)

    @property
    def is_answered(self) -> bool:
        """Tell whether the PACS has received a score, or a report that there is no tissue."""
        return self.state == JobState.DELIVERED and self.outcome is not None and self.outcome.status != Status.FAILED
