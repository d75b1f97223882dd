"""What all objects of one result have in common: the slide, the model and their identifiers."""

import copy
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any

import highdicom as hd
from pydicom.sr.coding import Code

from siteblind._util.files import short_digest
from siteblind.gateway.reports.lineage import MAKER, SentReport, derived_uid
from siteblind.gateway.reports.text import UTF_8, choose_character_set, line
from siteblind.model.card import ModelIdentity
from siteblind.results.record import SlideRecord
from siteblind.status import JobState, Status

SCHEME = "99SITEBLIND"
KINDS = ("report", "heatmap", "picture")
FIRST_SERIES_NUMBER, SERIES_NUMBERS = 9_000_000, 100_000
MAY_BE_EMPTY = ("IssuerOfTheContainerIdentifierSequence", "ContainerTypeCodeSequence")
PATIENT = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex")
STUDY = ("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName")


@dataclass(frozen=True)
class ReportContext:
    header: Any
    """This is the header of the finest level that was read."""
    sent: SentReport
    model: ModelIdentity
    status: Status | JobState
    cause: str | None
    record: SlideRecord | None = None
    """A job that was set aside has none."""

    def __post_init__(self) -> None:
        # Reading each element decodes it, for writing in another character set. `decode` would spoil a name from JSON.
        list(self.header.iterall())

    def uid(self, purpose: str) -> hd.UID:
        return hd.UID(derived_uid(f"{self.sent.key}|{purpose}"))

    @cached_property
    def source(self) -> Any:
        """Return a copy of the header for highdicom, which refuses missing or malformed patient details."""
        source = copy.deepcopy(self.header)
        source.update(dict.fromkeys(PATIENT + STUDY))
        if "ContainerIdentifier" in source:
            source.update({keyword: [] for keyword in MAY_BE_EMPTY if keyword not in source})
        return source

    @property
    def container(self) -> str:
        """This names the slide among those of its case."""
        return str(self.header.get("ContainerIdentifier") or f"Series {self.header.SeriesInstanceUID}")

    def identifiers(self, kind: str) -> dict[str, Any]:
        """Return the arguments that each of highdicom's constructors takes."""
        slide = int(short_digest(str(self.header.SeriesInstanceUID)), 16) % SERIES_NUMBERS
        return {
            "series_instance_uid": self.uid(f"{kind} series"),
            "sop_instance_uid": self.uid(kind),
            "series_number": FIRST_SERIES_NUMBER + 10 * slide + KINDS.index(kind) + 1,
            "instance_number": 1,
            "manufacturer": MAKER,
            "manufacturer_model_name": line(self.model.name),
            "software_versions": version("siteblind"),
            "device_serial_number": self.model.id,
            "specific_character_set": UTF_8,
        }

    def finished[Sop: hd.SOPClass](self, dataset: Sop, kind: str) -> Sop:
        """Add the patient's details as the slide has them, and the model's notice."""
        dataset.copy_patient_and_study_information(copy.deepcopy(self.header))
        status = "" if self.status == Status.SCORED else f", {self.status.replace('_', ' ')}"
        warning = " - NOT FOR DIAGNOSIS" if "not for diagnos" in self.model.notice.casefold() else ""
        about = f"{MAKER} {kind}{status}{warning}"
        # The slides of a case differ at the end of their identifiers.
        dataset.SeriesDescription = f"{line(self.container[::-1], 63 - len(about))[::-1]} {about}"
        if "PixelData" in dataset:
            dataset.ImageComments, dataset.PatientOrientation = self.model.notice[:2500], None
        choose_character_set(dataset)
        return dataset


def own_code(value: str, meaning: str) -> Code:
    return Code(value, SCHEME, line(meaning))


def class_code(prefix: str, name: str, meaning: str) -> Code:
    """Make a code for a class. Its value is a digest, because the user's text may not fit into one."""
    return own_code(f"{prefix}-{short_digest(name)[:12]}", meaning)
