"""From a slide file to its result."""

from pathlib import Path
from typing import Self

import numpy as np

from siteblind.aliases import Floats, Progress, ignore_progress
from siteblind.card import ModelCard
from siteblind.errors import ServerError, SlideError
from siteblind.files import file_sha256, short_digest
from siteblind.inference import infer_slide
from siteblind.pooling import pool, slide_distance
from siteblind.results.record import Pictures, Provenance, SlideRecord, SlideResult, TileResults
from siteblind.results.top_tiles import TopTiles
from siteblind.slides.discovery import slide_name, slide_stamp
from siteblind.tiler.job import TILER_REVISION, Geometry, TilingJob
from siteblind.tiler.process import Tilers
from siteblind.triton import contract
from siteblind.triton.connection import Connection


class Scorer:
    """Scores slides on the Triton server at `address` (HOST:PORT), which tells it the rest. Threads may share it."""

    def __init__(self, address: str = f"{contract.LOOPBACK}:{contract.GRPC_PORT}") -> None:
        self._connection = Connection(address)
        self.card: ModelCard = self._connection.card()
        if self.card.tiling is None:
            raise ServerError(f"The model at {address} states no tiling; export it again.")
        self._tiling = self.card.tiling
        self._backbone = self._connection.backbone()
        self.engine: str = self._backbone.engine
        self._tiler = Tilers()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._tiler.close()
        self._connection.close()

    def score(
        self,
        slide: Path | str,
        *,
        mpp: float | None = None,
        mask: Path | str | None = None,
        raw_features: bool = False,
        progress: Progress = ignore_progress,
    ) -> SlideResult:
        """Score one slide, or raise `SlideError` or `ServerError`.

        `mpp` replaces the scale that the file states, and `mask` (a picture or GeoJSON) the search for tissue.
        """
        record = self.blank_record(slide, mpp=mpp, mask=mask, raw_features=raw_features)
        size, region = (
            (self._backbone.encoder.input_px, self._backbone.batch_size),
            Path(mask).absolute() if mask else None,
        )
        job = TilingJob(Path(slide).absolute(), self._tiling, *size, mpp=mpp, mask=region)
        outputs, top = [*contract.ADAPTOR_OUTPUTS, *([contract.FEATURES] if raw_features else [])], TopTiles()
        found = infer_slide(self._tiler, self._connection, job, contract.ENSEMBLE, outputs, progress, top.observe)
        record = record.model_copy(update={"geometry": found.survey.geometry, "dropped": found.dropped})
        if not len(found.coords):
            return SlideResult(record.model_copy(update={"status": "no_tissue"}))
        self._require_same_model()
        tiles = TileResults(
            coords=found.coords,
            embeddings=found.arrays[contract.EMBEDDING],
            probabilities=found.arrays[contract.PROBABILITIES],
            distances=found.arrays[contract.DISTANCE][:, 0],
            raw_features=found.arrays.get(contract.FEATURES),
        )
        pictures = Pictures(found.survey.overview, found.survey.tissue, top.pixels())
        return SlideResult(self._scored(record, tiles, found.survey.geometry), tiles, pictures)

    def failure(self, slide: Path | str, error: SlideError) -> SlideResult:
        """The result that records why a slide could not be scored."""
        return SlideResult(self.blank_record(slide).model_copy(update={"error": str(error)}))

    def blank_record(
        self, slide: Path | str, *, mpp: float | None = None, mask: Path | str | None = None, raw_features: bool = False
    ) -> SlideRecord:
        """What is known before a slide is read. It counts as failed until it is shown to be anything else."""
        path = Path(slide)
        region = file_sha256(Path(mask)) if mask and Path(mask).is_file() else bool(mask)
        inputs = short_digest(TILER_REVISION, slide_stamp(path), mpp, region, raw_features, self.engine)
        return SlideRecord(
            name=slide_name(path),
            status="failed",
            model=self.card.identity,
            geometry=None,
            provenance=Provenance.now(path, self.engine, self._tiling, inputs),
        )

    def _scored(self, known: SlideRecord, tiles: TileResults, geometry: Geometry) -> SlideRecord:
        def by_class(values: Floats) -> dict[str, float]:
            return dict(zip(self.card.classes, values.tolist(), strict=True))

        tile_mm2 = geometry.tile_width * geometry.mpp_x * geometry.tile_height * geometry.mpp_y / 1e6
        counts = np.bincount(tiles.probabilities.argmax(axis=1), minlength=len(self.card.classes))
        unfamiliarity = slide_distance(tiles.distances) / self.card.familiarity.threshold
        findings = {
            "status": "scored",
            "tiles": len(tiles.coords),
            "probabilities": by_class(pool(tiles.probabilities, self.card.pooling)),
            "area_mm2": by_class(counts * tile_mm2) if self.card.labels == "tile" else None,
            "unfamiliar": unfamiliarity > 1,
            "unfamiliarity": unfamiliarity,
        }
        return known.model_copy(update=findings)

    def _require_same_model(self) -> None:
        # gRPC reconnects in silence, perhaps to a server that was restarted with something else.
        if (self._connection.card(), self._connection.backbone()) != (self.card, self._backbone):
            raise ServerError(f"The model at {self._connection.address} changed during the run; score again.")
