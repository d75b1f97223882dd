"""Turns a cohort of slides or patches into features, through the tiler and the engines that serving uses."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from siteblind import metrics
from siteblind._util.concurrency import map_overlapped
from siteblind._util.files import short_digest
from siteblind._util.outputs import Output
from siteblind._util.tables import write_csv
from siteblind.errors import CohortError, SlideError
from siteblind.model.card import Tiling
from siteblind.model.choices import OTHER_STAIN
from siteblind.status import Status
from siteblind.tiler.job import TILER_REVISION, TilingJob
from siteblind.types import Floats, Integers, Progress
from siteblind_training.cohort.columns import DROPPED, KEPT, NAMES_PATIENT, ROW_COLUMN, ZERO_SHOT_COLUMN
from siteblind_training.cohort.features import FeatureCard
from siteblind_training.embedding.extractor import Extractor
from siteblind_training.embedding.parts import PART_FORMAT, Part, Parts
from siteblind_training.embedding.sources import Source, Sources, first_patch

if TYPE_CHECKING:
    from siteblind_training.embedding.zero_shot import ZeroShot

log = logging.getLogger(__name__)

PATCHES_PER_PART = 256
FEATURE_FILES, FAILED_FILE = ("cohort.csv", "features.json", "features.npy"), "failed.csv"


@dataclass(frozen=True)
class Filter:
    extractor: Extractor
    zero_shot: ZeroShot
    threshold: float

    def of_slide(self, job: TilingJob, coords: Integers, label: str) -> Floats:
        """Return each tile's confidence in `label`, without stain normalisation, or 0 if the tile cannot be read."""
        seen, values, _ = self.extractor.of_slide(
            replace(job, coords=coords, sample=None, tiling=_unstained(job.tiling))
        )
        by_corner = dict(zip(map(tuple, seen), self.zero_shot.confidence(values, [label] * len(seen)), strict=True))
        return np.array([by_corner.get(tuple(corner), 0) for corner in coords], np.float32)


@dataclass(frozen=True)
class Embedder:
    extractor: Extractor
    tiling: Tiling
    """For patches only its colour handling counts, as they bring their own size and scale."""
    sample: int | None = None
    seed: int = 0
    filter: Filter | None = None

    def run(
        self, sources: Sources, output: Output, progress: Progress, explain: Callable[[str], str]
    ) -> tuple[FeatureCard, int, dict[int, str]]:
        """Write `cohort.csv`, `features.npy` and `features.json`. Also returns the row count, and faults by line."""
        tiling, side = self._tiling_and_side(sources)
        parts, size = Parts(output.folder), 1 if side is None else PATCHES_PER_PART
        progress(0, len(sources.files))

        def make(start: int) -> tuple[int, Path | None, dict[int, str]]:
            group = sources.files[start : start + size]
            compute = partial(self._patch_part, group, side) if side else partial(self._slide_part, group[0])
            return start, *parts.make(self._key(group, side), compute)

        at_once = self.extractor.runner.slides_at_once
        for start, file, faults in map_overlapped(make, range(0, len(sources.files), size), at_once):
            parts.add(start, file, faults)
            progress(min(start + size, len(sources.files)), len(sources.files))
        _list_faults(sources, faults := {line: explain(text) for line, text in parts.faults.items()}, output)
        if not parts.files:
            raise CohortError(f"No row of {sources.table} gave features; {output.folder / FAILED_FILE} says why.")
        backbone, stain = self.extractor.backbone, OTHER_STAIN if parts.column("other_stain").mean() > 0.5 else None
        card = FeatureCard(encoder=backbone.encoder, tiling=tiling, engine=backbone.engine, stain=stain)
        rows = self._write(sources, parts, card, output)
        parts.remove_unused()
        return card, rows, faults

    def _tiling_and_side(self, sources: Sources) -> tuple[Tiling | None, float | None]:
        """Return the tiling for the card, if it is known, and for patches the side that each must show."""
        if not sources.are_patches:
            return self.tiling, None
        size, mpp = first_patch(sources.files)
        if mpp:
            return self.tiling.model_copy(update={"mpp": mpp, "tile_px": size}), size * mpp
        if self.tiling.stain or self.tiling.colour != "as_stored":
            raise CohortError("Colour handling is recorded with the scale, and the patches have none; give `mpp=`.")
        return None, size

    def _key(self, group: list[Source], side: float | None) -> str:
        files = [each.stamp() for each in group]
        filtering = self.filter and (self.filter.zero_shot.key, [each.label for each in group])
        settings = (self.extractor.backbone, self.tiling, self.sample, self.seed, side)
        return short_digest(TILER_REVISION, PART_FORMAT, files, filtering, settings)

    def _slide_part(self, source: Source) -> Part:
        # Seeded by the slide, so that its sample does not depend on what else is in the cohort.
        seed, mask = int(short_digest(self.seed, source.slide), 16), source.mask and source.mask.absolute()
        job = TilingJob(
            source.path.absolute(),
            self.tiling,
            mpp=source.mpp,
            mask=mask,
            scene=source.scene,
            sample=self.sample,
            seed=seed,
        )
        try:
            coords, features, is_other = self.extractor.of_slide(job)
            confidence = self.filter.of_slide(job, coords, source.label) if self.filter else np.ones(len(coords), "f4")
        except SlideError as error:
            metrics.SLIDES.labels(Status.FAILED, metrics.COHORT).inc()
            return Part.of_faults({source.line: str(error)})
        metrics.SLIDES.labels(Status.SCORED, metrics.COHORT).inc()
        return Part(np.zeros(len(coords), np.int64), coords, features, confidence, {}, is_other)

    def _patch_part(self, group: list[Source], side: float) -> Part:
        features, faults, is_other = self.extractor.of_patches(group, side, self.tiling)
        sound = [index for index, patch in enumerate(group) if patch.line not in faults]
        confidence = np.ones(len(sound), np.float32)
        if self.filter and sound:
            values, *_ = self.filter.extractor.of_patches(
                [group[index] for index in sound], side, _unstained(self.tiling)
            )
            confidence = self.filter.zero_shot.confidence(values, [group[index].label for index in sound])
        return Part(
            np.array(sound, np.int64), np.zeros((len(sound), 2), np.int64), features, confidence, faults, is_other
        )

    def _write(self, sources: Sources, parts: Parts, card: FeatureCard, output: Output) -> int:
        cohort = sources.cohort.assign(path=[os.path.relpath(source.path, output.folder) for source in sources.files])
        cohort["patient"] = cohort.patient.where(cohort.pop(NAMES_PATIENT), "")
        cohort = cohort.drop(columns=[ZERO_SHOT_COLUMN, "mask"], errors="ignore").iloc[parts.sources()]
        if not sources.are_patches:
            cohort[["x", "y"]] = parts.column("coords")
        if self.filter:
            cohort[ZERO_SHOT_COLUMN] = np.where(parts.column("confidence") > self.filter.threshold, KEPT, DROPPED)
            for label, is_kept in (cohort[ZERO_SHOT_COLUMN] == KEPT).groupby(cohort.label.to_numpy()):
                log.info("The zero-shot filter keeps %d of %d tiles of %s.", is_kept.sum(), len(is_kept), label)
        cohort[ROW_COLUMN] = range(len(cohort))
        with output.replacing(*FEATURE_FILES) as (table, about, array):
            features = np.lib.format.open_memmap(array, "w+", np.float32, (len(cohort), card.encoder.width))
            parts.copy_features(features)
            features.flush()
            about.write_text(card.to_json(), encoding="utf-8")
            write_csv(table, list(cohort.columns), cohort.itertuples(index=False))
        return len(cohort)


def _unstained(tiling: Tiling) -> Tiling:
    return tiling.model_copy(update={"stain": None})


def _list_faults(sources: Sources, faults: dict[int, str], output: Output) -> None:
    output.remove([FAILED_FILE])
    if rows := [(line, sources.cohort.path[line], faults[line]) for line in sorted(faults)]:
        with output.replacing(FAILED_FILE) as (staged,):
            write_csv(staged, ["line", "path", "error"], rows)
