"""Makes a slide's result of what the model said of its tiles."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from siteblind.model.card import ModelCard
from siteblind.model.focus import largest_focus
from siteblind.model.pooling import TileScores, score_slide
from siteblind.model.shift import Signature, baseline
from siteblind.results.record import AnnotationRecord, Findings, NoTissueRecord, RecordHeader, ScoredRecord
from siteblind.results.result import Pictures, ScoredResult, SlideResult, TileResults, UnscoredResult
from siteblind.scoring.runner import RunOutputs
from siteblind.slides.masks import GEOJSON_SUFFIXES
from siteblind.tiler.annotations import read_annotations, tiles_inside
from siteblind.tiler.job import Geometry
from siteblind.triton import contract
from siteblind.types import Integers


def tile_results(found: RunOutputs) -> TileResults:
    arrays, grid = found.arrays, found.survey.grid if found.survey else None
    return TileResults(
        coords=found.coords,
        embeddings=arrays[contract.EMBEDDING],
        probabilities=arrays.get(contract.PROBABILITIES, np.empty((len(found.coords), 0), np.float32)),
        distances=arrays[contract.DISTANCE][:, 0],
        raw_features=arrays.get(contract.FEATURES),
        evidence=arrays.get(contract.EVIDENCE),
        on_grid=None if grid is None else np.isin(found.coords @ (1, 2**32), grid @ (1, 2**32)),
    )


def slide_result(header: RecordHeader, card: ModelCard, found: RunOutputs, mask: Path | None) -> SlideResult:
    assert found.survey
    geometry = found.survey.geometry
    known = {**dict(header), "geometry": geometry, "dropped": dict(sorted(found.dropped.items()))}
    if not len(found.coords) or not len(counted := _counted(tiles := tile_results(found))):
        return UnscoredResult(NoTissueRecord(**known), card)
    record = ScoredRecord(
        **known,
        **dict(_findings(card, geometry, tiles, counted)) | {"tiles": len(tiles.coords)},
        tissue_scored=round(found.tissue_scored, 4),
        score_kind=card.score_kind,
        positive=card.positive,
        threshold=card.operating_point.threshold if card.operating_point else None,
        annotations=list(_annotations(card, geometry, tiles, mask)),
    )
    pictures, signature = Pictures(found.survey.overview, found.survey.tissue, found.top_tiles.pixels()), None
    if card.signature_width:
        expected = baseline(card, card.profile_number(header.profile))
        signature = Signature(found.arrays[contract.SIGNATURE].mean(axis=0), expected)
    reference = np.concatenate(found.sample) if found.sample else None
    return ScoredResult(record, card, tiles, pictures, signature, reference)


def _counted(tiles: TileResults) -> Integers:
    """Leave out overlapping tiles, so that no tissue counts twice."""
    return np.arange(len(tiles.coords)) if tiles.on_grid is None else np.flatnonzero(tiles.on_grid)


def _findings(card: ModelCard, geometry: Geometry, tiles: TileResults, index: Integers) -> Findings:
    coords, evidence = tiles.coords[index], None if tiles.evidence is None else tiles.evidence[index]
    scores = TileScores(tiles.probabilities[index], evidence, places := geometry.places(coords))
    slide, areas, focus = score_slide(card, scores, tiles.distances[index]), None, None
    if card.labels == "tile":
        top, mm_per_px = scores.probabilities.argmax(axis=1), np.array([geometry.mpp_x, geometry.mpp_y]) / 1000
        by_class = np.bincount(top, (geometry.extents(coords) * mm_per_px).prod(axis=1), len(card.classes))
        areas = dict(zip(card.classes, by_class.tolist(), strict=True))
        if card.positive:
            tile_mm = mm_per_px * (geometry.tile_width, geometry.tile_height)
            focus = largest_focus(places[top == card.classes.index(card.positive)], tile_mm)
    return Findings(
        **vars(slide), tiles=len(index), area_mm2=areas, largest_focus_mm=focus, unfamiliar=slide.unfamiliarity > 1
    )


def _annotations(
    card: ModelCard, geometry: Geometry, tiles: TileResults, mask: Path | None
) -> Iterator[AnnotationRecord]:
    drawn = read_annotations(mask) if mask and mask.suffix.lower() in GEOJSON_SUFFIXES else []
    if len(drawn := [each for each in drawn if each.kind == "annotation" and not each.is_ignored]) < 2:
        return
    counted = _counted(tiles)
    for each, inside in zip(drawn, tiles_inside(drawn, geometry, tiles.coords[counted]), strict=True):
        findings = _findings(card, geometry, tiles, counted[inside]) if len(inside) else None
        yield AnnotationRecord(name=each.name, classification=each.classification, findings=findings)
