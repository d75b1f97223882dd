"""From a slide to its result."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import tenacity

from siteblind import metrics
from siteblind._util.files import file_sha256, short_digest
from siteblind._util.listening import LOOPBACK
from siteblind._util.tls import Tls
from siteblind.errors import ServerError, SlideError
from siteblind.model.card import ModelCard, Tiling
from siteblind.model.pooling import pool, slide_distance
from siteblind.results.record import FailedRecord, NoTissueRecord, Provenance, RecordHeader, ScoredRecord, SlideRecord
from siteblind.results.result import Pictures, ScoredResult, SlideResult, TileResults, UnscoredResult
from siteblind.scoring.local_runner import LocalRunner
from siteblind.scoring.runner import Runner, RunOutputs, RunRequest
from siteblind.slides.dicom.location import Location
from siteblind.slides.discovery import slide_name
from siteblind.slides.identity import slide_ids
from siteblind.tiler.job import TILER_REVISION, TilingJob
from siteblind.triton import contract
from siteblind.triton.connection import Connection, ModelChangedError
from siteblind.triton.version import ModelVersion
from siteblind.types import Floats, Progress, ignore_progress

log = logging.getLogger(__name__)
MOST_VERSIONS_PER_SLIDE = 5


class Scorer(AbstractContextManager["Scorer"]):
    """Scores slides on the Triton servers at `address` (HOST:PORT), which tell it the rest. Threads may share it."""

    def __init__(
        self,
        address: str | Sequence[str] | Runner = f"{LOOPBACK}:{contract.GRPC_PORT}",
        *,
        tls: Tls | None = None,
        wait_s: float = contract.WAIT_S,
    ) -> None:
        self.runner = LocalRunner(Connection(address, tls, wait_s)) if isinstance(address, Sequence) else address
        try:
            self._version = self.runner.version()
            card_and_tiling(self._version)
        except BaseException:
            if self.runner is not address:  # One that was handed in may be tried again.
                self.close()
            raise

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.runner.close()

    @property
    def card(self) -> ModelCard:
        """This is the card of the version that was last used."""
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
        scene: int | None = None,
        raw_features: bool = False,
        progress: Progress = ignore_progress,
    ) -> SlideResult:
        """Score one slide, or raise `SlideError` or `ServerError`. If its model is withdrawn, it starts over.

        `mpp` replaces the scale that the file states, and `mask` (a picture or GeoJSON) the search for tissue.
        A file with several scans needs a `scene`, counted from 1.
        """
        version, place = self._current_version(), _absolute(slide)
        card, tiling = card_and_tiling(version)
        job = TilingJob(place, tiling, mpp=mpp, mask=Path(mask).absolute() if mask else None, scene=scene)
        header = _header(version, place, scene, mpp, job.mask, raw_features)
        outputs = [*contract.ADAPTOR_OUTPUTS, *([contract.FEATURES] if raw_features else [])]
        return _result(header, card, self.runner.run(RunRequest(job, version, contract.ENSEMBLE, outputs), progress))

    def failure(
        self, slide: Location, cause: str, scene: int | None = None, dropped: dict[str, int] | None = None
    ) -> UnscoredResult:
        """Return the result that records why a slide could not be scored."""
        version = self._current_version()
        header = _header(version, _absolute(slide), scene, None, None, False)
        record = FailedRecord(**dict(header), error=cause, dropped=dropped or {})
        return UnscoredResult(record, card_and_tiling(version)[0])

    def header(
        self, slide: Path, scene: int | None, mpp: float | None, mask: Path | None, raw_features: bool
    ) -> RecordHeader:
        """Return what a result with these settings would start with, so that an earlier one can be recognised."""
        return _header(self._version, _absolute(slide), scene, mpp, mask, raw_features)

    def _current_version(self) -> ModelVersion:
        version = self.runner.version()
        if version != self._version:
            self._version = version
            log.warning("The servers now have model %s (%s) on %s.", self.card.name, self.card.identity.id, self.engine)
        return version


def card_and_tiling(version: ModelVersion) -> tuple[ModelCard, Tiling]:
    if version.card is None or version.card.tiling is None:
        raise ServerError("The server has no siteblind model to score with; serve one from `siteblind export`.")
    return version.card, version.card.tiling


def count_slide(record: SlideRecord, site: str) -> None:
    metrics.SLIDES.labels(record.status, site).inc()
    metrics.UNFAMILIAR.labels(site).inc(bool(record.unfamiliar))
    for name, probability in (record.probabilities or {}).items():
        metrics.SCORES.labels(site, record.model.name, name).observe(probability)


def _absolute(slide: Location | str) -> Location:
    return Path(slide).absolute() if isinstance(slide, Path | str) else slide


def _header(
    version: ModelVersion, slide: Location, scene: int | None, mpp: float | None, mask: Path | None, raw_features: bool
) -> RecordHeader:
    (card, tiling), engine = card_and_tiling(version), version.backbone.engine
    region = _mask_digest(mask) if mask else None
    provenance = Provenance(
        engine=engine,
        tiling=tiling,
        inputs_id=short_digest(TILER_REVISION, mpp, region, raw_features, engine),
        **slide_ids(slide),
    )
    name = slide_name(slide, scene) if isinstance(slide, Path) else slide.uid
    return RecordHeader(name=name, mask=region, model=card.identity, provenance=provenance)


def _mask_digest(mask: Path) -> str:
    try:
        if mask.is_file():
            return file_sha256(mask)
    except OSError as error:
        raise SlideError(f"Its mask cannot be read ({error.strerror}); check its permissions.") from error
    raise SlideError("Its mask is not a file; check the path.")


def _result(header: RecordHeader, card: ModelCard, found: RunOutputs) -> SlideResult:
    def by_class(values: Floats) -> dict[str, float]:
        return dict(zip(card.classes, values.tolist(), strict=True))

    assert found.survey
    geometry = found.survey.geometry
    known = {**dict(header), "geometry": geometry, "dropped": dict(sorted(found.dropped.items()))}
    if not len(found.coords):
        return UnscoredResult(NoTissueRecord(**known), card)
    embeddings, probabilities, distances = (found.arrays[name] for name in contract.ADAPTOR_OUTPUTS)
    tiles = TileResults(found.coords, embeddings, probabilities, distances[:, 0], found.arrays.get(contract.FEATURES))
    tile_mm2 = geometry.extents(found.coords).prod(axis=1) * geometry.mpp_x * geometry.mpp_y / 1e6
    areas = np.bincount(probabilities.argmax(axis=1), tile_mm2, len(card.classes))
    unfamiliarity = slide_distance(tiles.distances) / card.familiarity.threshold
    record = ScoredRecord(
        **known,
        tiles=len(tiles.coords),
        tissue_scored=round(found.tissue_scored, 4),
        probabilities=by_class(pool(probabilities, card.pooling)),
        area_mm2=by_class(areas.astype(float)) if card.labels == "tile" else None,
        unfamiliar=unfamiliarity > 1,
        unfamiliarity=unfamiliarity,
    )
    return ScoredResult(
        record, card, tiles, Pictures(found.survey.overview, found.survey.tissue, found.top_tiles.pixels())
    )
