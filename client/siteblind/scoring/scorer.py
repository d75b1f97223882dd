"""From a slide to its result."""

import logging
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tenacity

from siteblind import metrics
from siteblind._util.files import file_sha256, short_digest
from siteblind._util.listening import LOOPBACK
from siteblind._util.tls import Tls
from siteblind.errors import ServerError, SlideError
from siteblind.model.card import ModelCard, ModelIdentity, Tiling
from siteblind.model.pooling import CALL_REVISION
from siteblind.results.record import FailedRecord, Provenance, RecordHeader, SlideRecord
from siteblind.results.result import SlideResult, TileResults, UnscoredResult
from siteblind.scoring.arguments import checked_tiles, require_types, steps_for
from siteblind.scoring.findings import slide_result, tile_results
from siteblind.scoring.local_runner import LocalRunner
from siteblind.scoring.runner import Runner, RunOutputs, RunRequest
from siteblind.slides.dicom.location import Location
from siteblind.slides.discovery import slide_name
from siteblind.slides.identity import slide_ids
from siteblind.tiler.job import TILER_REVISION, PatchJob, TilingJob
from siteblind.triton import contract
from siteblind.triton.connection import Connection, ModelChangedError
from siteblind.triton.version import ModelVersion
from siteblind.types import Floats, Progress, ignore_progress

log = logging.getLogger(__name__)
MOST_VERSIONS_PER_SLIDE = 5
BYTES_PER_JOB = 256 * 2**20


@dataclass(frozen=True)
class ScoreOptions:
    """The first six are the arguments of `Scorer.score`."""

    mpp: float | None = None
    mask: Path | None = None
    scene: int | None = None
    site: str | None = None
    raw_features: bool = False
    overlap: float = 0
    needs_profile: bool = True
    """Otherwise a site without a profile takes the path for an unnamed hospital, and its record says so."""
    model: ModelIdentity | None = None
    """If this is given, any other version of the model is refused before it scores."""
    reference_tiles: int = 0
    """The raw features of this many tiles are kept, so that the site can later join the model."""


class Scorer(AbstractContextManager["Scorer"]):
    """Scores slides on the Triton servers at `address` (HOST:PORT), which tell it the rest. Threads may share it."""

    def __init__(
        self,
        address: str | Sequence[str] | Runner = f"{LOOPBACK}:{contract.GRPC_PORT}",
        *,
        tls: Tls | None = None,
        wait_s: float = contract.WAIT_S,
    ) -> None:
        if not isinstance(address, Sequence | Runner):
            raise TypeError(f"Expected a server's address as HOST:PORT, not {type(address).__name__}.")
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

    def score(
        self,
        slide: Location | str,
        *,
        mpp: float | None = None,
        mask: Path | str | None = None,
        scene: int | None = None,
        site: str | None = None,
        raw_features: bool = False,
        overlap: float = 0,
        progress: Progress = ignore_progress,
    ) -> SlideResult:
        """Score one slide, or raise `SlideError` or `ServerError`. If its model is withdrawn, it starts over.

        `mpp` replaces the scale that the file states, and `mask` (a picture or GeoJSON) the search for tissue.
        A file with several scans needs a `scene`, counted from 1. `site` names one of the model's hospital profiles.
        `overlap`, as a share of a tile's side, adds tiles for a finer heatmap and changes no score.
        """
        require_types(slide, mpp=mpp, mask=mask, scene=scene, site=site, overlap=overlap)
        options = ScoreOptions(mpp, Path(mask).absolute() if mask else None, scene, site, raw_features, overlap)
        return self.score_with(slide, options, progress)

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(ModelChangedError),
        stop=tenacity.stop_after_attempt(MOST_VERSIONS_PER_SLIDE),
        reraise=True,
    )
    def score_with(
        self, slide: Location | str, options: ScoreOptions, progress: Progress = ignore_progress
    ) -> SlideResult:
        version, place = self._current_version(), _absolute(slide)
        (card, tiling), header = card_and_tiling(version), _header(version, place, options)
        request = RunRequest(
            TilingJob(
                place,
                tiling,
                mpp=options.mpp,
                mask=options.mask,
                scene=options.scene,
                steps=steps_for(options.overlap),
                stain=card.stain,
            ),
            version,
            contract.ENSEMBLE,
            outputs=[*contract.adaptor_outputs(card), *[contract.FEATURES] * options.raw_features],
            site=card.profile_number(header.profile) if card.profiles else None,
            sample=options.reference_tiles,
        )
        return slide_result(header, card, self.runner.run(request, progress), options.mask)

    def score_tiles(
        self, tiles: Any, *, mpp: float | None = None, site: str | None = None, raw_features: bool = False
    ) -> TileResults:
        """Embed and score an array of uint8 RGB tiles, in order and without quality control.

        Each must show the field of view of the model's `card.tiling`. `coords` holds each tile's index as its x.
        """
        require_types("", mpp=mpp, site=site)
        card, tiling = card_and_tiling(version := self._current_version())
        pixels, runs = checked_tiles(tiles, mpp, tiling, version.backbone.encoder.input_px), []
        outputs = [*contract.adaptor_outputs(card), *[contract.FEATURES] * raw_features]
        number, size = card.profile_number(site), max(1, BYTES_PER_JOB // pixels[0].nbytes)
        for start in range(0, len(pixels), size):
            patches = [(tile, None) for tile in np.ascontiguousarray(pixels[start : start + size])]
            job = PatchJob(list(patches), pixels.shape[1], tiling.colour, tiling.stain)
            request = RunRequest(job, version, contract.ENSEMBLE, outputs, number if card.profiles else None)
            runs.append(found := self.runner.run(request))
            for index, cause in found.errors.items():
                raise SlideError(f"Tile {start + index}: {cause}")
        arrays = {name: np.concatenate([run.arrays[name] for run in runs]) for name in outputs}
        return tile_results(RunOutputs(None, np.arange(len(pixels))[:, None] * (1, 0), arrays))

    def embed_tiles(self, tiles: Any, *, mpp: float | None = None, site: str | None = None) -> Floats:
        """Return the debiased embedding of each tile. The arguments are those of `score_tiles`."""
        return self.score_tiles(tiles, mpp=mpp, site=site).embeddings

    def failure(
        self, slide: Location, options: ScoreOptions, cause: str, dropped: dict[str, int] | None = None
    ) -> UnscoredResult:
        """Return the result that records why a slide could not be scored."""
        header = _header(version := self._current_version(), _absolute(slide), replace(options, mask=None))
        return UnscoredResult(
            FailedRecord(**dict(header), error=cause, dropped=dropped or {}), card_and_tiling(version)[0]
        )

    def header(self, slide: Path, options: ScoreOptions) -> RecordHeader:
        """Return what a result with these options would start with, so that an earlier one can be recognised."""
        return _header(self._version, _absolute(slide), options)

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
    return Path(slide).absolute() if isinstance(slide, os.PathLike | str) else slide


def _header(version: ModelVersion, slide: Location, options: ScoreOptions) -> RecordHeader:
    (card, tiling), engine = card_and_tiling(version), version.backbone.engine
    if options.model not in (None, card.identity):
        raise ServerError(f"The server has another model or version, {card.name}; give its folder as `model=`.")
    mask = _mask_digest(options.mask) if options.mask else None
    number = card.profile_number(options.site, options.needs_profile)
    calls = [CALL_REVISION] if card.operating_point else []
    provenance = Provenance(
        engine=engine,
        tiling=tiling,
        inputs_id=short_digest(
            TILER_REVISION, options.mpp, mask, options.raw_features, engine, number, steps_for(options.overlap), *calls
        ),
        **slide_ids(slide),
    )
    return RecordHeader(
        name=slide_name(slide, options.scene) if isinstance(slide, Path) else slide.uid,
        mask=mask,
        site=(profile := card.profiles[number - 1].name if number else None) or options.site,
        profile=profile,
        model=card.identity,
        provenance=provenance,
    )


def _mask_digest(mask: Path) -> str:
    try:
        if mask.is_file():
            return file_sha256(mask)
    except OSError as error:
        raise SlideError(f"Its mask cannot be read ({error.strerror}); check its permissions.") from error
    raise SlideError("Its mask is not a file; check the path.")
