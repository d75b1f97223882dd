"""Which objects a result gets."""

from collections.abc import Collection
from typing import Any

import numpy as np
from pydicom import Dataset

from siteblind.gateway.reports.context import ReportContext
from siteblind.gateway.reports.picture import picture
from siteblind.gateway.reports.placement import in_millimetres, supply_origin
from siteblind.gateway.reports.segmentation import segmentation
from siteblind.gateway.reports.structured_report import report
from siteblind.results.heatmap import heatmap_page, notice_page
from siteblind.results.result import ScoredResult, SlideResult
from siteblind.types import Floats

NO_ORIGIN = "The slide states no origin, so positions are measured from its first pixel."
UNPLACED = "The slide does not state validly where it lies in its frame of reference, so it has no heatmap layer."


def result_objects(
    header: Any, result: SlideResult, enlargement: float | None, kinds: Collection[str], revision: int = 0
) -> dict[str, Dataset]:
    """Build the wanted kinds of object. An unscored slide gets only its report, or else a picture that says so."""
    context = ReportContext(header, result.record, enlargement, revision)
    if not isinstance(result, ScoredResult):
        if "report" in kinds:
            return {"report": report(context, None, None)}
        return {"picture": picture(context, notice_page(result.record))}
    geometry, tiles, objects = result.record.geometry, result.tiles, dict[str, Dataset]()
    comment = NO_ORIGIN if supply_origin(header) else None
    (left, top), (right, bottom) = tiles.coords.min(axis=0), (tiles.coords + geometry.extents(tiles.coords)).max(axis=0)
    outline = _placed(header, np.array([[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]))
    if "picture" in kinds:
        objects["picture"] = picture(context, heatmap_page(result))
    if "heatmap" in kinds and outline is not None and result.card.classes:
        objects["heatmap"] = segmentation(context, result)
    if "report" in kinds:
        objects["report"] = report(context, outline, UNPLACED if outline is None else comment)
    return objects


def _placed(header: Any, points: Floats) -> Floats | None:
    try:
        return in_millimetres(header, points) if header.FrameOfReferenceUID else None
    except (AttributeError, IndexError, TypeError, ValueError):
        return None
