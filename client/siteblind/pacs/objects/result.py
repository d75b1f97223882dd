"""Which objects a result gets."""

from collections.abc import Collection
from typing import Any

import numpy as np
from pydicom import Dataset

from siteblind.aliases import Floats
from siteblind.pacs.objects.picture import picture
from siteblind.pacs.objects.placement import in_millimetres, supply_origin
from siteblind.pacs.objects.report import report
from siteblind.pacs.objects.segmentation import segmentation
from siteblind.pacs.objects.subject import Subject
from siteblind.results.heatmap import heatmap_page, notice_page
from siteblind.results.record import SlideResult

NO_ORIGIN = "The slide states no origin, so positions are measured from its first pixel."
UNPLACED = "The slide does not state validly where it lies in its frame of reference, so it has no heatmap layer."


def result_objects(
    header: Any, result: SlideResult, enlargement: float | None, kinds: Collection[str]
) -> dict[str, Dataset]:
    """A slide without a score gets its report, or a picture that says so if the PACS takes no reports."""
    subject, geometry, tiles = Subject(header, result.record, enlargement), result.record.geometry, result.tiles
    if not (geometry and tiles and result.pictures):
        if "report" in kinds:
            return {"report": report(subject, None, None)}
        return {"picture": picture(subject, notice_page(result.record))}
    objects: dict[str, Dataset] = {}
    comment = NO_ORIGIN if supply_origin(header) else None
    (left, top), (right, bottom) = tiles.coords.min(axis=0), tiles.coords.max(axis=0)
    right, bottom = right + geometry.tile_width, bottom + geometry.tile_height
    outline = _placed(header, np.array([[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]))
    if "picture" in kinds:
        objects["picture"] = picture(subject, heatmap_page(result.record, geometry, tiles, result.pictures.overview))
    if "heatmap" in kinds and outline is not None:
        objects["heatmap"] = segmentation(subject, geometry, tiles)
    if "report" in kinds:
        objects["report"] = report(subject, outline, UNPLACED if outline is None else comment)
    return objects


def _placed(header: Any, points: Floats) -> Floats | None:
    try:
        return in_millimetres(header, points) if header.FrameOfReferenceUID else None
    except (AttributeError, IndexError, TypeError, ValueError):
        return None
