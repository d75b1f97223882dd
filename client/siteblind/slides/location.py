"""Where a slide is: at a path, or as named instances of a DICOM series."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from siteblind.slides.dicomweb import DicomWeb


@dataclass(frozen=True)
class ReceivedSeries:
    uid: str
    files: tuple[Path, ...]


@dataclass(frozen=True)
class WebSeries:
    uid: str
    study: str
    instances: tuple[str, ...]
    pacs: "DicomWeb"


Location: TypeAlias = Path | ReceivedSeries | WebSeries
