"""Sorts the instances of a DICOM series into the levels of one focal plane. Any ratio between levels will do."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from siteblind.errors import SlideError
from siteblind.slides.dicom.frame_table import Frames, FrameTable, frame_table, middle_plane
from siteblind.slides.dicom.headers import scale_of, size_of
from siteblind.slides.dicom.level import stored_level
from siteblind.slides.levels import SAME_SPACING, downsample_of, shows_same
from siteblind.slides.stored_tiles import StoredLevel

SAME_ORIGIN_MM, SAME_HEIGHT_UM, SAME_EXTENT = 0.02, 0.25, 0.02
SAME_COSINE = 1e-4
COMPARED_FRAMES = 8
SEVERAL_SCANS = "The series holds several scans; put each in a series of its own."


def stored_levels(instances: Sequence[Frames], base: Any) -> tuple[list[StoredLevel], int]:
    """Return the levels of the middle focal plane, and the plane count. `base` is a header of the finest level."""
    if not all(_starts_like(each.header, base) for each in instances):
        raise SlideError(SEVERAL_SCANS)
    by_size, light = defaultdict(list), str(base.OpticalPathSequence[0].get("OpticalPathIdentifier"))
    for instance in instances:
        by_size[size_of(instance.header)].append(instance)
    finest = by_size.pop(size_of(base))
    table, planes = _one_plane(finest, light)
    levels = [stored_level(finest, table)]
    for _, parts in sorted(by_size.items(), reverse=True):
        own, own_planes = _one_plane(parts, light)
        if own_planes == planes or (len(own) and abs(np.median(own["z"]) - np.median(table["z"])) < SAME_HEIGHT_UM):
            level = _placed(stored_level(parts, own), levels, parts[0].header, base)
            levels += [level] if level and level.downsample > levels[-1].downsample else []
    return levels, planes


def _one_plane(parts: list[Frames], light: str) -> tuple[FrameTable, int]:
    if not len(table := frame_table(parts, light)):
        return table, 0
    places = table[["x", "y", "z"]]
    twins = np.flatnonzero((places[1:] == places[:-1]) & (np.diff(table["part"]) != 0))
    for twin in twins[:: max(1, len(twins) // COMPARED_FRAMES)]:  # A copy under another UID does no harm.
        if (
            len({parts[part].read_frame(index) for part, index in table[["part", "index"]][twin : twin + 2].tolist()})
            > 1
        ):
            raise SlideError(SEVERAL_SCANS)
    return middle_plane(table)


def _placed(level: StoredLevel, finer: list[StoredLevel], header: Any, base: Any) -> StoredLevel | None:
    """Give a level its downsample. One that is slightly cropped is passed over, and any other misfit is a scan."""
    own, finest = scale_of(header), scale_of(base)
    stated = own.x / finest.x if own and finest else None
    if downsample := downsample_of(level, finer[0], stated):
        level = replace(level, downsample=downsample)
        if stated is None or stated > SAME_SPACING or shows_same(finer[-1], level):
            return level
    elif not stated or np.allclose(np.multiply(size_of(header), stated), size_of(base), rtol=SAME_EXTENT):
        return None
    raise SlideError(SEVERAL_SCANS)


def _starts_like(header: Any, base: Any) -> bool:
    if header.get("PyramidUID") and base.get("PyramidUID") and header.PyramidUID != base.PyramidUID:
        return False
    cosines = [each.get("ImageOrientationSlide") for each in (header, base)]
    if all(cosines) and not np.allclose(cosines[0], cosines[1], rtol=0, atol=SAME_COSINE):
        return False
    own, other, scale = _origin(header), _origin(base), scale_of(header)
    tolerance = max(SAME_ORIGIN_MM, scale.x / 1000 if scale else 0)
    return own is None or other is None or bool(np.allclose(own, other, rtol=0, atol=tolerance))


def _origin(header: Any) -> tuple[float, float] | None:
    try:
        origin = header.TotalPixelMatrixOriginSequence[0]
        return float(origin.XOffsetInSlideCoordinateSystem), float(origin.YOffsetInSlideCoordinateSystem)
    except AttributeError, IndexError, TypeError, ValueError:
        return None
