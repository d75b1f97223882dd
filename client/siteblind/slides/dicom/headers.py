"""What the headers of a DICOM series tell, before any pixel is read."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydicom.filereader import read_partial

from siteblind.slides.source import Scale

PER_FRAME_GROUPS = 0x52009230
NO_VOLUME = "The series has no image of type VOLUME, only labels, overviews or untyped images; export it again."
INCOMPLETE = "Some of its frames are missing, as when a file was left out; copy the whole series."


def read_header(path: Path) -> Any:
    with path.open("rb") as file:
        return read_partial(file, stop_when=lambda tag, *_: tag >= PER_FRAME_GROUPS)


def is_volume(header: Any) -> bool:
    return "VOLUME" in (header.get("ImageType") or ())


def scale_of(header: Any) -> Scale | None:
    try:
        y, x = header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing
        scale = Scale(1000 * float(x), 1000 * float(y))
    except (AttributeError, IndexError, TypeError, ValueError):
        return None
    return scale if all(scale) else None


def image_of(header: Any) -> str:
    """Return the UID of the image that an instance belongs to. The parts of a concatenation are one image."""
    return str(header.get("ConcatenationUID") or header.SOPInstanceUID)


def images(headers: Iterable[Any]) -> list[list[Any]]:
    """Group the headers by image, with each part once and in order."""
    found: dict[str, dict[int, Any]] = defaultdict(dict)
    for header in headers:
        found[image_of(header)][header.get("InConcatenationNumber", 1)] = header
    return [[parts[number] for number in sorted(parts)] for parts in found.values()]


def is_complete(parts: list[Any]) -> bool:
    """Tell whether an image has all its parts. The frames of a missing part would pass for unscanned glass."""
    first = parts[0]
    if len(parts) != max(parts[-1].get("InConcatenationNumber", 1), first.get("InConcatenationTotalNumber") or 0):
        return False
    if first.get("DimensionOrganizationType") != "TILED_FULL":
        return True
    tiles = -(-first.TotalPixelMatrixColumns // first.Columns) * -(-first.TotalPixelMatrixRows // first.Rows)
    frames = sum(int(part.get("NumberOfFrames", 1)) for part in parts)
    return bool(frames >= tiles * first.get("TotalPixelMatrixFocalPlanes", 1))
