"""The UIDs of a slide's results. They follow from the content and from the report that is replaced."""

import uuid
from typing import Any

from siteblind._util.documents import Document
from siteblind._util.files import short_digest

MAKER = "siteblind"
SUBJECT = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber")
PATIENT_DIGITS = 4


class ReportId(Document):
    study: str
    series: str
    instance: str


class SentReport(ReportId):
    """A result's place in the slide's history. It exists even for a PACS that takes only pictures."""

    key: str
    """All of the result's UIDs are derived from this."""
    content: str | None = None
    replaces: ReportId | None = None

    @classmethod
    def of(cls, study: str, key: str, content: str | None = None, replaces: ReportId | None = None) -> SentReport:
        series, instance = derived_uid(f"{key}|report series"), derived_uid(f"{key}|report")
        return cls(study=study, series=series, instance=instance, key=key, content=content, replaces=replaces)

    @property
    def id(self) -> ReportId:
        return ReportId(study=self.study, series=self.series, instance=self.instance)


def next_report(study: str, series: str, content: str, last: SentReport | None) -> SentReport:
    """The same content again is the same report, so that a retry makes no duplicate. Any other replaces the last."""
    if last and (last.study, last.content) == (study, content):
        return last
    return SentReport.of(
        study, f"{study}/{series}|{content}|{last and last.instance}", content, last.id if last else None
    )


def subject_of(header: Any) -> str:
    """Return a digest of whose slide this is, which changes when the patient or the specimen is corrected."""
    values = (str(header.get(keyword) or "").strip(" ^\0") for keyword in (*SUBJECT, "ContainerIdentifier"))
    return short_digest(str(header.SeriesInstanceUID), *values)


def patient_of(header: Any) -> str:
    """Return a digest that one patient's slides share. It is so short that it fits many ids, and so names nobody."""
    ids = [str(header.get(keyword) or "").strip() for keyword in ("PatientID", "IssuerOfPatientID")]
    return short_digest(*ids if ids[0] else [str(header.StudyInstanceUID)])[:PATIENT_DIGITS]


def derived_uid(name: str) -> str:
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_URL, f'{MAKER}:{name}').int}"
