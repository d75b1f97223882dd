"""Where a slide is: at a path, or as named instances of a DICOM series."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from siteblind.slides.dicom.web_client import DicomWeb


@dataclass(frozen=True)
class ReceivedSeries:
    uid: str
    files: tuple[Path, ...]


@dataclass(frozen=True)
class Scratch:
    """Temporary files may be written to this folder, as long as its disk has more than `least_free_bytes`."""

    folder: Path
    least_free_bytes: float


@dataclass(frozen=True)
class WebSeries:
    uid: str
    study: str
    pacs: DicomWeb
    headers: tuple[Any, ...] = field(repr=False)
    """These are the headers of the VOLUME images to read."""
    scratch: Scratch | None = None


Location = Path | ReceivedSeries | WebSeries  # `isinstance` would refuse a `type` alias.
