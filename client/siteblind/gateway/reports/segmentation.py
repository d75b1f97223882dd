"""The heatmap as a fractional segmentation: a segment for each class, and a pixel for each tile."""

import highdicom as hd
import numpy as np
from pydicom.sr.codedict import codes

from siteblind.gateway.reports.context import ReportContext, class_code
from siteblind.gateway.reports.lineage import MAKER
from siteblind.gateway.reports.placement import in_millimetres
from siteblind.gateway.reports.text import line
from siteblind.results.palette import class_colours
from siteblind.results.result import ScoredResult

FRAME_PX = 256


def segmentation(context: ReportContext, result: ScoredResult) -> hd.seg.Segmentation:
    """Build the segmentation. Where nothing was scored, every class is 0.

    If some tiles lie between the lines of the grid, each tile gets four pixels.
    """
    geometry, tiles = result.record.geometry, result.tiles
    source, size = context.source, np.array([geometry.tile_width, geometry.tile_height], float)
    grid = geometry.painted(tiles.coords, result.shown.clip(0, 1).astype(np.float32))[None]
    if (tiles.coords % size).any():
        size /= 2
    else:
        grid = grid[:, ::2, ::2]
    _, rows, columns, _ = grid.shape
    measures = source.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    spacing = (size[1] * geometry.mpp_y / 1000, size[0] * geometry.mpp_x / 1000)
    first_centre = in_millimetres(source, size[None] / 2)[0].tolist()
    dataset = hd.seg.Segmentation(
        source_images=[source],
        pixel_array=grid,
        segmentation_type="FRACTIONAL",
        fractional_type="PROBABILITY",
        segment_descriptions=_segments(result),
        pixel_measures=hd.PixelMeasuresSequence(spacing, measures.get("SliceThickness") or 0.001),
        plane_positions=[hd.PlanePositionSequence("SLIDE", first_centre, (1, 1))],
        tile_pixel_array=True,
        tile_size=(min(rows, FRAME_PX), min(columns, FRAME_PX)),
        dimension_organization_type="TILED_SPARSE",  # Older readers know no other kind of segmentation.
        omit_empty_frames=False,
        content_label="HEATMAP",
        content_description=line(context.model.notice),
        **context.identifiers("heatmap"),
    )
    for item in (*dataset.DimensionOrganizationSequence, *dataset.DimensionIndexSequence):
        item.DimensionOrganizationUID = context.uid("dimensions")
    return context.finished(dataset, "heatmap")


def _segments(result: ScoredResult) -> list[hd.seg.SegmentDescription]:
    model, classes = result.record.model, result.record.probabilities
    prefix = "" if result.tiles.evidence is None else "Influence for "
    algorithm = hd.AlgorithmIdentificationSequence(line(model.name), codes.DCM.ArtificialIntelligence, model.id, MAKER)
    return [
        hd.seg.SegmentDescription(
            segment_number=number,
            segment_label=line(prefix + name),
            segmented_property_category=codes.SCT.Tissue,
            segmented_property_type=class_code("C", name, name),
            algorithm_type="AUTOMATIC",
            algorithm_identification=algorithm,
            display_color=hd.color.CIELabColor.from_rgb(*colour),
        )
        for number, (name, colour) in enumerate(
            zip(classes, class_colours(classes, result.record.positive), strict=True), 1
        )
    ]
