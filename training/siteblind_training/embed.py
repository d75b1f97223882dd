"""Turns a cohort of slides or patches into features, through the tiler and the engines that serving uses."""

import logging
import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from siteblind import metrics
from siteblind.aliases import Floats, Integers, Progress, ignore_progress
from siteblind.card import Tiling
from siteblind.errors import CohortError, SlideError
from siteblind.files import atomic_files, short_digest, sweep_parts
from siteblind.pipeline import overlapped
from siteblind.slides.discovery import slide_stamp
from siteblind.spreadsheet import write_csv
from siteblind.tiler.job import TILER_REVISION, TilingJob
from siteblind_training.building.extractor import Extractor, first_patch
from siteblind_training.building.parts import Part, Parts
from siteblind_training.building.sources import Source, Sources
from siteblind_training.cohort import DROPPED, KEPT, ROW_COLUMN, ZERO_SHOT_COLUMN
from siteblind_training.features import FeatureCard

if TYPE_CHECKING:
    from siteblind_training.building.zero_shot import ZeroShot

log = logging.getLogger(__name__)

PATCHES_PER_PART = 256
FAILED_FILE = "failed.csv"


@dataclass(frozen=True)
class Filter:
    extractor: Extractor
    zero_shot: "ZeroShot"
    threshold: float

    def of_slide(self, job: TilingJob, coords: Integers, label: str) -> Floats:
        """The confidence in `label` of each tile, seen without stain normalisation; 0 where it cannot be read."""
        as_stained = job.tiling.model_copy(update={"stain": None})
        seen, values = self.extractor.of_slide(replace(job, coords=coords, sample=None, tiling=as_stained))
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
        self, sources: Sources, out: Path, progress: Progress = ignore_progress
    ) -> tuple[FeatureCard, int, dict[int, str]]:
        """Write `cohort.csv`, `features.npy` and `features.json`. Also returns the row count, and faults by line."""
        require_other_folder(sources.table, out)
        tiling, field = self._tiling_and_field(sources)
        parts, size = Parts(out), 1 if field is None else PATCHES_PER_PART
        sweep_parts(out)
        progress(0, len(sources.files))

        def make(start: int) -> tuple[int, Path | None, dict[int, str]]:
            group = sources.files[start : start + size]
            compute = partial(self._patch_part, group, field) if field else partial(self._slide_part, group[0])
            return start, *parts.make(self._key(group, field), compute)

        at_once = self.extractor.workplace.slides_at_once
        for start, file, faults in overlapped(make, range(0, len(sources.files), size), at_once):
            parts.add(start, file, faults)
            progress(min(start + size, len(sources.files)), len(sources.files))
        _list_faults(sources, parts.faults, out)
        if not parts.files:
            raise CohortError(f"No row of {sources.table} gave features; {out / FAILED_FILE} says why.")
        backbone = self.extractor.backbone
        card = FeatureCard(encoder=backbone.encoder, tiling=tiling, engine=backbone.engine)
        rows = self._write(sources, parts, card, out)
        parts.remove_unused()
        return card, rows, parts.faults

    def _tiling_and_field(self, sources: Sources) -> tuple[Tiling | None, float | None]:
        """The tiling for the card, if it is known, and for patches the side that each must show."""
        if not sources.are_patches:
            return self.tiling, None
        size, mpp = first_patch(sources.files)
        if mpp:
            return self.tiling.model_copy(update={"mpp": mpp, "tile_px": size}), size * mpp
        if self.tiling.stain or self.tiling.colour != "as_stored":
            raise CohortError("Colour handling is recorded with the scale, and the patches have none; give --mpp.")
        return None, size

    def _key(self, group: list[Source], field: float | None) -> str:
        files = [
            (
                str(each.path.resolve()),
                slide_stamp(each.path),
                each.slide,
                each.mpp,
                each.mask and slide_stamp(each.mask),
            )
            for each in group
        ]
        filtering = self.filter and (self.filter.zero_shot.key, [each.label for each in group])
        settings = (self.extractor.backbone, self.tiling, self.sample, self.seed, field)
        return short_digest(TILER_REVISION, files, filtering, settings)

    def _slide_part(self, source: Source) -> Part:
        # Seeded by the slide, so that its sample does not depend on what else is in the cohort.
        seed, mask = int(short_digest(self.seed, source.slide), 16), source.mask and source.mask.absolute()
        job = TilingJob(source.path.absolute(), self.tiling, mpp=source.mpp, mask=mask, sample=self.sample, seed=seed)
        try:
            coords, features = self.extractor.of_slide(job)
            confidence = self.filter.of_slide(job, coords, source.label) if self.filter else np.ones(len(coords), "f4")
        except SlideError as error:
            metrics.count_outcome("failed", metrics.COHORT)
            return Part.of_faults({source.line: str(error)})
        metrics.count_outcome("scored", metrics.COHORT)
        return Part(np.zeros(len(coords), np.int64), coords, features, confidence, {})

    def _patch_part(self, group: list[Source], field: float) -> Part:
        features, faults = self.extractor.of_patches(group, field, self.tiling.colour, self.tiling.stain)
        sound = [index for index, patch in enumerate(group) if patch.line not in faults]
        confidence = np.ones(len(sound), np.float32)
        if self.filter and sound:
            values, _ = self.filter.extractor.of_patches(
                [group[index] for index in sound], field, self.tiling.colour, None
            )
            confidence = self.filter.zero_shot.confidence(values, [group[index].label for index in sound])
        return Part(np.array(sound, np.int64), np.zeros((len(sound), 2), np.int64), features, confidence, faults)

    def _write(self, sources: Sources, parts: Parts, card: FeatureCard, out: Path) -> int:
        cohort = sources.cohort.assign(path=[os.path.relpath(source.path, out) for source in sources.files])
        cohort = cohort.drop(columns=[ZERO_SHOT_COLUMN, "mask"], errors="ignore").iloc[parts.sources()]
        if not sources.are_patches:
            cohort[["x", "y"]] = parts.column("coords")
        if self.filter:
            cohort[ZERO_SHOT_COLUMN] = np.where(parts.column("confidence") > self.filter.threshold, KEPT, DROPPED)
            for label, is_kept in (cohort[ZERO_SHOT_COLUMN] == KEPT).groupby(cohort.label.to_numpy()):
                log.info("The zero-shot filter keeps %d of %d tiles of %s.", is_kept.sum(), len(is_kept), label)
        cohort[ROW_COLUMN] = range(len(cohort))
        with atomic_files(*(out / name for name in ("cohort.csv", "features.json", "features.npy"))) as (
            table,
            about,
            array,
        ):
            features = np.lib.format.open_memmap(array, "w+", np.float32, (len(cohort), card.encoder.width))
            parts.copy_features(features)
            features.flush()
            about.write_text(card.to_json(), encoding="utf-8")
            write_csv(table, list(cohort.columns), cohort.itertuples(index=False))
        return len(cohort)


def require_other_folder(table: Path, out: Path) -> None:
    if (out / "cohort.csv").resolve() == table.resolve():
        raise CohortError(f"Writing to {out} would replace the cohort table; choose another --out.")


def _list_faults(sources: Sources, faults: dict[int, str], out: Path) -> None:
    if not faults:
        (out / FAILED_FILE).unlink(missing_ok=True)
        return
    with atomic_files(out / FAILED_FILE) as (staged,):
        write_csv(
            staged,
            ["line", "path", "error"],
            ((line, sources.cohort.path[line], faults[line]) for line in sorted(faults)),
        )
