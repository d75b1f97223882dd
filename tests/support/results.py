"""Results that no slide was read for."""

import numpy as np

from siteblind._util.files import short_digest
from siteblind.model.card import ModelIdentity, Tiling
from siteblind.results.record import FailedRecord, NoTissueRecord, Provenance, RecordHeader, ScoredRecord
from siteblind.results.result import Pictures, ScoredResult, TileResults, UnscoredResult
from siteblind.tiler.job import Geometry
from siteblind_training.model_folder import STARTER, read_card
from tests.support.slides import GLASS


def made_up_result(name="slide", source="somewhere", classes=("a", "b"), origin=(0, 0), tile_px=50):
    """A 1000 by 500 px slide with a tile of the first class at (100, 200) and one of the second at (700, 0)."""
    geometry = Geometry(
        width=1000, height=500, mpp_x=0.5, mpp_y=0.5, mpp_from="file", scan_origin=origin,
        tile_width=100, tile_height=100, level=0,
    )  # fmt: skip
    probabilities, tiling = np.eye(2, len(classes), dtype=np.float32), Tiling(mpp=50 / tile_px, tile_px=tile_px)
    record = ScoredRecord(
        name=name,
        tiles=2,
        dropped={},
        probabilities=dict(zip(classes, probabilities.mean(axis=0).tolist(), strict=True)),
        area_mm2=None,
        unfamiliar=False,
        unfamiliarity=0.5,
        model=ModelIdentity(name="model", id="0" * 16, encoder="encoder", licence=None, notice="Not for diagnosis."),
        geometry=geometry,
        provenance=Provenance(engine="engine", tiling=tiling, source_id=short_digest(source), inputs_id="inputs"),
    )
    coords = np.array([[100, 200], [700, 0]]) + origin
    tiles = TileResults(coords, np.ones((2, 8), np.float32), probabilities, np.ones(2), None)
    overview = np.full((250, 500, 3), GLASS, np.uint8)
    pictures = Pictures(overview, np.ones((250, 500), bool), {0: overview[None, :50, :50]})
    return ScoredResult(record, read_card(STARTER), tiles, pictures)


def as_failed(result, error="It is damaged."):
    return UnscoredResult(FailedRecord(**_header(result), error=error), result.card)


def as_glass(result):
    return UnscoredResult(NoTissueRecord(**_header(result), geometry=result.record.geometry), result.card)


def _header(result):
    return {name: getattr(result.record, name) for name in RecordHeader.model_fields}
