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

from siteblind.files import short_digest
from siteblind.results.record import SlideRecord

Sop = TypeVar("Sop", bound=hd.SOPClass)

MAKER, SCHEME, UTF_8 = "siteblind", "99SITEBLIND", "ISO_IR 192"
SERIES_NUMBERS = {"report": 9001, "heatmap": 9002, "picture": 9003}
MAY_BE_EMPTY = ("IssuerOfTheContainerIdentifierSequence", "ContainerTypeCodeSequence")
PATIENT_AND_STUDY = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "ReferringPhysicianName",
)


@dataclass(frozen=True)
class Subject:
    header: Any
    """Of the finest level that was read."""
    record: SlideRecord
    enlargement: float | None

    def __post_init__(self) -> None:
        self.header.decode()  # Its text is to be written in another character set.

    def uid(self, purpose: str) -> hd.UID:
        """The same slide, model and outcome give the same UIDs, so that a retry makes no duplicate."""
        record = self.record
        key = (
            f"{self.header.StudyInstanceUID}/{self.header.SeriesInstanceUID}",
            record.model.id,
            record.status,
            record.error,
            float(self.enlargement or 1),
        )
        return derived_uid("|".join(map(str, (*key, purpose))))

    @cached_property
    def source(self) -> Any:
        """The header for highdicom, which would refuse a scanner's missing or malformed patient details."""
        source = copy.deepcopy(self.header)
        source.update(dict.fromkeys(PATIENT_AND_STUDY))
        if "ContainerIdentifier" in source:
            source.update({keyword: [] for keyword in MAY_BE_EMPTY if keyword not in source})
        return source

    def identifiers(self, kind: str) -> dict[str, Any]:
        """The arguments that every constructor takes."""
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
        """With the patient's details as the slide has them, and the model's notice."""
        dataset.copy_patient_and_study_information(self.header)
        dataset.SpecificCharacterSet = UTF_8
        status = {"scored": "", "no_tissue": ", no tissue", "failed": ", failed"}[self.record.status]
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
    """A class is the user's text, which may not fit a code value."""
    return own_code(f"{prefix}-{short_digest(name)[:12]}", meaning)


def line(text: str) -> str:
    """As a Long String, in which a backslash would begin a second value."""
    return re.sub(r"[\\\x00-\x1f\x7f]", " ", text).encode()[:64].decode(errors="ignore").strip() or "-"
