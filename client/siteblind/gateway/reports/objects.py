"""Which objects a result gets."""

import hashlib
from collections.abc import Collection
from typing import Any

import numpy as np
from pydicom import Dataset

from siteblind._util.files import short_digest
from siteblind.gateway.reports.context import ReportContext
from siteblind.gateway.reports.lineage import SentReport, next_report, subject_of
from siteblind.gateway.reports.picture import picture
from siteblind.gateway.reports.placement import in_millimetres, supply_origin
from siteblind.gateway.reports.segmentation import segmentation
from siteblind.gateway.reports.structured_report import report
from siteblind.results.heatmap import heatmap_page, notice_page
from siteblind.results.result import ScoredResult, SlideResult
from siteblind.slides.dicom.headers import size_of
from siteblind.types import Floats

NO_ORIGIN = "The slide states no origin, so positions are measured from its first pixel."
UNPLACED = "The slide does not state validly where it lies in its frame of reference, so it has no heatmap layer."


def result_objects(
    header: Any, result: SlideResult, kinds: Collection[str], last: SentReport | None = None
) -> tuple[SentReport, dict[str, Dataset]]:
    """Build the wanted kinds of object, which replace those of the `last` result unless they say the same."""
    record = result.record
    sent = next_report(str(header.StudyInstanceUID), str(header.SeriesInstanceUID), _content(header, result), last)
    context = ReportContext(header, sent, record.model, record.status, record.error, record)
    if not isinstance(result, ScoredResult):
        return sent, unscored_objects(context, kinds)
    geometry, tiles, objects = result.record.geometry, result.tiles, dict[str, Dataset]()
    comment = NO_ORIGIN if supply_origin(header) else None
    outline = _placed(header, *tiles.coords.min(axis=0), *(tiles.coords + geometry.extents(tiles.coords)).max(axis=0))
    if "picture" in kinds:
        objects["picture"] = picture(context, heatmap_page(result))
    if "heatmap" in kinds and outline is not None and result.card.classes:
        objects["heatmap"] = segmentation(context, result)
    if "report" in kinds:
        objects["report"] = report(context, outline, UNPLACED if outline is None else comment)
    return sent, objects


def unscored_objects(context: ReportContext, kinds: Collection[str]) -> dict[str, Dataset]:
    """A slide without a score gets only its report, or else a picture that says so."""
    if "report" not in kinds:
        return {"picture": picture(context, notice_page(context.cause, context.model))}
    supply_origin(context.header)
    return {"report": report(context, _placed(context.header, 0, 0, *size_of(context.header)), None)}


def _content(header: Any, result: SlideResult) -> str:
    """Return a digest of all that the objects say, but for the time."""
    said = result.record.model_dump_json(exclude={"provenance": {"created"}})
    tiles = (result.tiles.coords, result.shown) if isinstance(result, ScoredResult) else ()
    arrays = [hashlib.sha256(each.tobytes()).hexdigest() for each in tiles]
    return short_digest(subject_of(header), str(header.SOPInstanceUID), said, arrays)


def _placed(header: Any, left: int, top: int, right: int, bottom: int) -> Floats | None:
    points = np.array([[left, top], [right, top], [right, bottom], [left, bottom], [left, top]])
    try:
        return in_millimetres(header, points) if header.FrameOfReferenceUID else None
    except AttributeError, IndexError, TypeError, ValueError:
        return None
