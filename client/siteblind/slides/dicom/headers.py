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
    except AttributeError, IndexError, TypeError, ValueError:
        return None
    return scale if all(scale) else None


def size_of(header: Any) -> tuple[int, int]:
    return int(header.get("TotalPixelMatrixColumns") or 0), int(header.get("TotalPixelMatrixRows") or 0)


def tile_count(header: Any) -> int:
    """Return how many frames it takes to cover one focal plane."""
    width, height = size_of(header)
    return int(-(-width // header.Columns) * -(-height // header.Rows))


def frame_count(parts: Iterable[Any]) -> int:
    return sum(int(part.get("NumberOfFrames") or 1) for part in parts)


def is_full(header: Any) -> bool:
    """Tell whether the frames cover the image in a fixed order. Otherwise each states its own position."""
    return bool(header.get("DimensionOrganizationType") == "TILED_FULL")


def images(headers: Iterable[Any]) -> list[list[Any]]:
    """Group the headers by image, with each part of a concatenation once and in order."""
    found: dict[object, dict[int, Any]] = defaultdict(dict)
    for header in headers:
        number = header.get("InConcatenationNumber")
        image = (header.get("ConcatenationUID"), size_of(header)) if number else header.SOPInstanceUID
        found[image][number or 1] = header
    return [[parts[number] for number in sorted(parts)] for parts in found.values()]


def is_complete(parts: list[Any]) -> bool:
    """Tell whether an image has all its parts. The frames of a missing part would pass for unscanned glass."""
    first, frames = parts[0], frame_count(parts)
    if len(parts) != max(parts[-1].get("InConcatenationNumber") or 1, first.get("InConcatenationTotalNumber") or 0):
        return False
    if not is_full(first):
        return True
    # With a file for each focal plane, some writers count the planes of all the files in each.
    is_one_plane = not first.get("InConcatenationNumber") and frames == tile_count(first)
    return is_one_plane or frames >= tile_count(first) * _plane_count(first)


def is_open_ended(parts: list[Any]) -> bool:
    """Tell whether this is a concatenation of which nothing shows that no further part follows."""
    return bool(parts[0].get("InConcatenationNumber")) and may_grow(parts)


def may_grow(level: list[Any]) -> bool:
    """Tell whether more instances could add frames to those of one level."""
    first = level[0]
    return not first.get("InConcatenationTotalNumber") and frame_count(level) < tile_count(first) * _plane_count(first)


def _plane_count(header: Any) -> int:
    return int(header.get("TotalPixelMatrixFocalPlanes") or 1)
