"""From a slide to its result."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import tenacity

from siteblind.aliases import Floats, Progress, ignore_progress
from siteblind.card import ModelCard, Tiling
from siteblind.errors import ServerError, SlideError
from siteblind.files import file_sha256, short_digest
from siteblind.inference import infer_slide
from siteblind.pooling import pool, slide_distance
from siteblind.results.record import Pictures, Provenance, SlideRecord, SlideResult, TileResults
from siteblind.slides.discovery import slide_name, slide_stamp
from siteblind.slides.location import Location
from siteblind.station import Station, Workplace
from siteblind.tiler.job import TILER_REVISION, Geometry, TilingJob
from siteblind.tls import Tls
from siteblind.triton import contract
from siteblind.triton.connection import Connection, ModelChangedError
from siteblind.triton.served import Served

log = logging.getLogger(__name__)
MOST_VERSIONS_PER_SLIDE = 5


class Scorer:
    """Scores slides on the Triton servers at `address` (HOST:PORT), which tell it the rest. Threads may share it."""

    def __init__(
        self,
        address: str | Sequence[str] | Workplace = f"{contract.LOOPBACK}:{contract.GRPC_PORT}",
        *,
        tls: Tls | None = None,
        wait_s: float = contract.WAIT_S,
    ) -> None:
        self.workplace = Station(Connection(address, tls, wait_s)) if isinstance(address, Sequence) else address
        try:
            self._version = self.workplace.served()
            card_and_tiling(self._version)
        except BaseException:
            if self.workplace is not address:  # One that was handed in may be tried again.
                self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.workplace.close()

    @property
    def card(self) -> ModelCard:
        """Of the version that was last used."""
        return card_and_tiling(self._version)[0]

    @property
    def engine(self) -> str:
        return self._version.backbone.engine

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(ModelChangedError),
        stop=tenacity.stop_after_attempt(MOST_VERSIONS_PER_SLIDE),
        reraise=True,
    )
    def score(
        self,
        slide: Location | str,
        *,
        mpp: float | None = None,
        mask: Path | str | None = None,
        raw_features: bool = False,
        progress: Progress = ignore_progress,
    ) -> SlideResult:
        """Score one slide, or raise `SlideError` or `ServerError`. If its model is withdrawn, it starts over.

        `mpp` replaces the scale that the file states, and `mask` (a picture or GeoJSON) the search for tissue.
        """
        version, place = self._current_version(), _absolute(slide)
        card, tiling = card_and_tiling(version)
        record = _blank_record(version, place, mpp, mask, raw_features)
        job = TilingJob(place, tiling, mpp=mpp, mask=Path(mask).absolute() if mask else None)
        outputs = [*contract.ADAPTOR_OUTPUTS, *([contract.FEATURES] if raw_features else [])]
        found = infer_slide(self.workplace, version, job, contract.ENSEMBLE, outputs, progress)
        record = record.model_copy(update={"geometry": found.survey.geometry, "dropped": found.dropped})
        if not len(found.coords):
            return SlideResult(record.model_copy(update={"status": "no_tissue"}), card=card)
        tiles = TileResults(
            coords=found.coords,
            embeddings=found.arrays[contract.EMBEDDING],
            probabilities=found.arrays[contract.PROBABILITIES],
            distances=found.arrays[contract.DISTANCE][:, 0],
            raw_features=found.arrays.get(contract.FEATURES),
        )
        pictures = Pictures(found.survey.overview, found.survey.tissue, found.top_tiles)
        return SlideResult(_scored(card, record, tiles, found.survey.geometry), tiles, pictures, card)

    def failure(self, slide: Location | str, error: SlideError) -> SlideResult:
        """The result that records why a slide could not be scored."""
        version = self._current_version()
        record = _blank_record(version, _absolute(slide), None, None, False)
        return SlideResult(record.model_copy(update={"error": str(error)}), card=version.card)

    def blank_record(
        self,
        slide: Location | str,
        *,
        mpp: float | None = None,
        mask: Path | str | None = None,
        raw_features: bool = False,
    ) -> SlideRecord:
        """What is known before a slide is read. It counts as failed until it is shown to be anything else."""
        return _blank_record(self._version, _absolute(slide), mpp, mask, raw_features)

    def _current_version(self) -> Served:
        version = self.workplace.served()
        if version != self._version:
            self._version = version
            log.warning("The servers now have model %s (%s) on %s.", self.card.name, self.card.identity.id, self.engine)
        return version


def card_and_tiling(version: Served) -> tuple[ModelCard, Tiling]:
    if version.card is None or version.card.tiling is None:
        raise ServerError("The server has no siteblind model to score with; serve one from `siteblind export`.")
    return version.card, version.card.tiling


def _absolute(slide: Location | str) -> Location:
    return Path(slide).absolute() if isinstance(slide, Path | str) else slide


def _blank_record(
    version: Served, slide: Location, mpp: float | None, mask: Path | str | None, raw_features: bool
) -> SlideRecord:
    (card, tiling), engine = card_and_tiling(version), version.backbone.engine
    name, stamp = (slide_name(slide), slide_stamp(slide)) if isinstance(slide, Path) else (slide.uid, slide.uid)
    region = file_sha256(Path(mask)) if mask and Path(mask).is_file() else bool(mask)
    inputs = short_digest(TILER_REVISION, stamp, mpp, region, raw_features, engine)
    provenance = Provenance.now(slide if isinstance(slide, Path) else slide.uid, engine, tiling, inputs)
    return SlideRecord(name=name, status="failed", model=card.identity, geometry=None, provenance=provenance)


def _scored(card: ModelCard, known: SlideRecord, tiles: TileResults, geometry: Geometry) -> SlideRecord:
    def by_class(values: Floats) -> dict[str, float]:
        return dict(zip(card.classes, values.tolist(), strict=True))

    tile_mm2 = geometry.tile_width * geometry.mpp_x * geometry.tile_height * geometry.mpp_y / 1e6
    counts = np.bincount(tiles.probabilities.argmax(axis=1), minlength=len(card.classes))
    unfamiliarity = slide_distance(tiles.distances) / card.familiarity.threshold
    findings = {
        "status": "scored",
        "tiles": len(tiles.coords),
        "probabilities": by_class(pool(tiles.probabilities, card.pooling)),
        "area_mm2": by_class(counts * tile_mm2) if card.labels == "tile" else None,
        "unfamiliar": unfamiliarity > 1,
        "unfamiliarity": unfamiliarity,
    }
    return known.model_copy(update=findings)
