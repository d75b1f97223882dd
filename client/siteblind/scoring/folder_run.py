"""Scores many slides into one folder, doing only what is missing there."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from siteblind import metrics
from siteblind._util.concurrency import map_overlapped
from siteblind._util.files import real_path
from siteblind.errors import FilteredError, SeveralScenesError, SiteblindError, SlideError
from siteblind.model.card import ModelCard
from siteblind.results.folder import ResultFolder, is_result_picture
from siteblind.results.record import FailedRecord, RecordHeader, SlideRecord
from siteblind.results.result import SlideResult, UnscoredResult
from siteblind.scoring.open_runner import open_runner
from siteblind.scoring.runner import RunnerSettings
from siteblind.scoring.scorer import ScoreOptions, Scorer, count_slide
from siteblind.slides.discovery import find_slides, slide_name
from siteblind.slides.masks import Masks
from siteblind.status import Status
from siteblind.types import Progress

log = logging.getLogger(__name__)


class RunObserver(Protocol):
    """Shows a run to its user."""

    progress_of: Callable[[str], AbstractContextManager[Progress]]

    def started(self, card: ModelCard, engine: str) -> None: ...

    def finished(self, record: SlideRecord, is_new: bool) -> None: ...

    def explain(self, error: SlideError) -> str:
        """Word an error for the slide's record."""


def score_slides(
    paths: list[Path],
    out: Path,
    settings: RunnerSettings,
    observer: RunObserver,
    options: ScoreOptions,
) -> int:
    """Score the slides at or under `paths` into the folder `out`, and return how many of them failed.

    The mask among the `options` may be a folder with one for each slide.
    """
    slides, failures = _slides_to_score(paths, mask := options.mask), 0
    folder = ResultFolder(out)
    with open_runner(settings) as runner:
        run = _Run(Scorer(runner), folder, observer, options, Masks(mask.absolute(), slides) if mask else None)
        run.scorer.card.require_profile(options.site)
        observer.started(run.scorer.card, run.scorer.engine)
        try:
            for slide, outcomes in zip(slides, map_overlapped(run.score, slides, runner.slides_at_once), strict=True):
                failures += run.keep(slide, outcomes)
        finally:
            shifts = folder.write_summary()
    for shift in shifts:
        log.warning("%s", shift.advice)
    return failures


@dataclass(frozen=True)
class _Run:
    scorer: Scorer
    folder: ResultFolder
    observer: RunObserver
    options: ScoreOptions
    masks: Masks | None

    def score(self, slide: Path, scene: int | None = None) -> list[SlideResult | SlideRecord]:
        """Return a new result, or else the record of an earlier one, for each scene of the slide."""
        options = replace(self.options, scene=scene)
        try:
            options = replace(options, mask=self.masks.of(slide, scene) if self.masks else None)
            if earlier := self.folder.finished(self.scorer.header(slide, options)):
                return [earlier]
            with self.observer.progress_of(slide_name(slide, scene)) as progress:
                return [self.scorer.score_with(slide, options, progress)]
        except SeveralScenesError as error:
            return [outcome for number in range(1, error.count + 1) for outcome in self.score(slide, number)]
        except SlideError as error:
            dropped = error.dropped if isinstance(error, FilteredError) else None
            return [self.scorer.failure(slide, options, self.observer.explain(error), dropped)]

    def keep(self, slide: Path, outcomes: list[SlideResult | SlideRecord]) -> int:
        """Write and report the outcomes of one file, and return how many of them are failures."""
        failures = 0
        for outcome in outcomes:
            record = self._written(outcome) if isinstance(outcome, SlideResult) else outcome
            self.observer.finished(record, is_new=record is not outcome)
            failures += record.status == Status.FAILED
        if len(outcomes) > 1 and not failures and not self.masks:
            self.folder.withdraw(self.scorer.header(slide, self.options))
        return failures

    def _written(self, result: SlideResult) -> SlideRecord:
        try:
            with metrics.STAGES.labels("write").time():
                record = self.folder.write(result)
        except OSError as error:
            header = {name: getattr(result.record, name) for name in RecordHeader.model_fields}
            record = FailedRecord(**header, error=f"Its result cannot be written ({error.strerror}); make room for it.")
            with suppress(OSError):
                self.folder.write(UnscoredResult(record, result.card))
        count_slide(record, metrics.COHORT)
        return record


def _slides_to_score(paths: list[Path], mask: Path | None) -> list[Path]:
    if mask and not mask.exists():
        raise SiteblindError(f"There is no mask {mask}; check the path.")
    slides = find_slides(
        paths, lambda path: is_result_picture(path) or bool(mask and real_path(path) == real_path(mask))
    )
    if mask and not mask.is_dir() and len(slides) > 1:
        raise SiteblindError("`mask=` must be a file for a single slide, or a folder with a mask for each.")
    return slides
