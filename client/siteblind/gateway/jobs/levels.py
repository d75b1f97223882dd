"""Tells from a series' headers whether what the model needs has arrived."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from siteblind.model.card import Tiling
from siteblind.slides.dicom.headers import (
    INCOMPLETE,
    NO_VOLUME,
    images,
    is_complete,
    is_open_ended,
    is_volume,
    may_grow,
    scale_of,
    size_of,
)
from siteblind.slides.slide import LEVEL_TOLERANCE
from siteblind.tiler.grid import MAX_ENLARGEMENT


@dataclass(frozen=True)
class Levels:
    instances: list[str]
    """These are read, the finest first. With a `fault` there is only one, for the report to refer to."""
    enlargement: float | None
    """This is how far the finest level must be enlarged: 1 if not at all, and None if no level will do."""
    fault: str | None = None


def usable_levels(headers: list[Any], tiling: Tiling, is_overdue: bool) -> Levels | None:
    """Choose the instances to read, or return None while more should be waited for."""
    volumes = images(filter(is_volume, headers))
    whole = [parts for parts in volumes if _is_whole(parts, is_overdue)]
    whole.sort(key=lambda parts: -int(parts[0].get("TotalPixelMatrixColumns") or 0))
    is_partial = len(whole) < len(volumes)
    if not whole:
        # An image with no type is a writer's fault, and no later one will be different.
        is_hopeless = is_overdue or not any(header.get("ImageType") for header in headers)
        named = min(header.SOPInstanceUID for header in headers)
        return Levels([named], None, INCOMPLETE if volumes else NO_VOLUME) if is_hopeless else None
    instances, scale = [part.SOPInstanceUID for parts in whole for part in parts], scale_of(whole[0][0])
    if scale is None:  # The tiler will say so.
        return Levels(instances, None)
    enlargement = max(scale) / tiling.mpp
    if enlargement <= LEVEL_TOLERANCE:
        return Levels(instances, 1)
    if enlargement <= MAX_ENLARGEMENT and (is_overdue or not is_partial):
        return Levels(instances, round(enlargement, 4))
    return Levels(instances, None, INCOMPLETE if is_partial else None) if is_overdue else None


def open_levels(headers: list[Any]) -> tuple[int, ...]:
    """Return the widths of the levels that more instances could add to, as sparse ones and stacks of planes allow."""
    by_width = defaultdict(list)
    for header in filter(is_volume, headers):
        by_width[size_of(header)[0]].append(header)
    return tuple(
        width
        for width, level in by_width.items()
        if level[0].get("Rows") and level[0].get("Columns") and may_grow(level)
    )


def _is_whole(parts: list[Any], is_overdue: bool) -> bool:
    try:
        return is_complete(parts) and (is_overdue or not is_open_ended(parts))
    except AttributeError, TypeError, ValueError, ZeroDivisionError:
        return False
