"""What all objects of one result have in common: the slide, the model and their identifiers."""

import copy
import re
import uuid
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any, TypeVar

import highdicom as hd
from pydicom.sr.coding import Code

from siteblind._util.files import short_digest
from siteblind.results.record import SlideRecord
from siteblind.status import Status
from siteblind.tiler.job import TILER_REVISION

Sop = TypeVar("Sop", bound=hd.SOPClass)

MAKER, SCHEME, UTF_8 = "siteblind", "99SITEBLIND", "ISO_IR 192"
SERIES_NUMBERS = {"report": 9001, "heatmap": 9002, "picture": 9003}
MAY_BE_EMPTY = ("IssuerOfTheContainerIdentifierSequence", "ContainerTypeCodeSequence")
PATIENT = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex")
STUDY = ("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName")


@dataclass(frozen=True)
class ReportContext:
    header: Any
    """This is the header of the finest level that was read."""
    record: SlideRecord
    enlargement: float | None
    revision: int = 0

    def __post_init__(self) -> None:
        self.header.decode()  # Its text is to be written in another character set.

    def uid(self, purpose: str) -> hd.UID:
        """The same slide, model, tiler and outcome give the same UIDs, so that a retry makes no duplicate."""
        record = self.record
        key = (
            f"{self.header.StudyInstanceUID}/{self.header.SeriesInstanceUID}",
            record.model.id,
            record.status,
            record.error,
            float(self.enlargement or 1),
            *filter(None, [self.revision, record.profile]),
            *([] if record.status == Status.FAILED else [f"tiler {TILER_REVISION}"]),
        )
        return derived_uid("|".join(map(str, (*key, purpose))))

    @cached_property
    def source(self) -> Any:
        """Return a copy of the header for highdicom, which refuses missing or malformed patient details."""
        source = copy.deepcopy(self.header)
        source.update(dict.fromkeys(PATIENT + STUDY))
        if "ContainerIdentifier" in source:
            source.update({keyword: [] for keyword in MAY_BE_EMPTY if keyword not in source})
        return source

    def identifiers(self, kind: str) -> dict[str, Any]:
        """Return the arguments that each of highdicom's constructors takes."""
        return {
            "series_instance_uid": self.uid(f"{kind} series"),
            "sop_instance_uid": self.uid(kind),
            "series_number": SERIES_NUMBERS[kind],
            "instance_number": 1,
            "manufacturer": MAKER,
            "manufacturer_model_name": line(self.record.model.name),
            "software_versions": version("siteblind"),
            "device_serial_number": self.record.model.id,
            "specific_character_set": UTF_8,
        }

    def finished(self, dataset: Sop, kind: str) -> Sop:
        """Add the patient's details as the slide has them, and the model's notice."""
        dataset.copy_patient_and_study_information(self.header)
        dataset.SpecificCharacterSet = UTF_8
        status = "" if self.record.status == Status.SCORED else f", {self.record.status.replace('_', ' ')}"
        warning = " - NOT FOR DIAGNOSIS" if "not for diagnos" in self.record.model.notice.casefold() else ""
        dataset.SeriesDescription = f"{MAKER} {kind}{status}{warning}"
        if "PixelData" in dataset:
            dataset.ImageComments, dataset.PatientOrientation = self.record.model.notice[:2500], None
        return dataset


def derived_uid(name: str) -> hd.UID:
    return hd.UID(f"2.25.{uuid.uuid5(uuid.NAMESPACE_URL, f'{MAKER}:{name}').int}")


def own_code(value: str, meaning: str) -> Code:
    return Code(value, SCHEME, line(meaning))


def class_code(prefix: str, name: str, meaning: str) -> Code:
    """Make a code for a class. Its value is a digest, because the user's text may not fit into one."""
    return own_code(f"{prefix}-{short_digest(name)[:12]}", meaning)


def line(text: str) -> str:
    """Fit text into a DICOM Long String, in which a backslash would begin a second value."""
    return re.sub(r"[\\\x00-\x1f\x7f]", " ", text).encode()[:64].decode(errors="ignore").strip() or "-"
