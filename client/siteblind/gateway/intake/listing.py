"""What a search of a PACS says of its slides, by DICOMweb or by C-FIND."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta

from siteblind._util.files import short_digest
from siteblind.gateway.config import Pacs

PATIENT_KEYS = {
    "PatientID": "00100020",
    "PatientName": "00100010",
    "PatientBirthDate": "00100030",
    "AccessionNumber": "00080050",
}


@dataclass(frozen=True)
class SeriesEntry:
    study: str
    uid: str
    instances: int | None
    patient: str | None = None
    """This digest changes when the patient is corrected in the PACS."""


def patient_digest(study: str, values: Iterable[object]) -> str:
    return short_digest(study, *(str(value or "") for value in values))


def study_filters(pacs: Pacs) -> dict[str, str]:
    return {"StudyDate": f"{date.today() - timedelta(pacs.study_days):%Y%m%d}-"} if pacs.study_days else {}
