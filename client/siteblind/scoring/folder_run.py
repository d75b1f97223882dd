"""Scores many slides into one folder, doing only what is missing there."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from siteblind import metrics
from siteblind._util.concurrency import map_overlapped
from siteblind.errors import SiteblindError, SlideError
from siteblind.model.card import ModelCard
from siteblind.results.folder import ResultFolder, is_result_picture
from siteblind.results.record import SlideRecord
from siteblind.results.result import SlideResult
from siteblind.scoring.open_runner import open_runner
from siteblind.scoring.runner import RunnerSettings
from siteblind.scoring.scorer import Scorer, count_slide
from siteblind.slides.discovery import find_slides, mask_for, slide_name
from siteblind.status import Status
from siteblind.types import Progress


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
    mpp: float | None = None,
    mask: Path | None = None,
    raw_features: bool = False,
) -> int:
    """Score the slides at or under `paths` into the folder `out`, and return how many of them failed."""
    slides, failures = _slides_to_score(paths, mask), 0
    folder = ResultFolder(out)

    def score(slide: Path) -> SlideResult | SlideRecord:
        try:
            region = mask_for(mask, slide_name(slide)) if mask else None
            if earlier := folder.finished(scorer.header(slide, mpp, region, raw_features)):
                return earlier
            with observer.progress_of(slide_name(slide)) as progress:
                return scorer.score(slide, mpp=mpp, mask=region, raw_features=raw_features, progress=progress)
        except SlideError as error:
            return scorer.failure(slide, observer.explain(error))

    with open_runner(settings) as runner:
        scorer = Scorer(runner)
        observer.started(scorer.card, scorer.engine)
        try:
            for outcome in map_overlapped(score, slides, runner.slides_at_once):
                record = _written(outcome, folder) if isinstance(outcome, SlideResult) else outcome
                observer.finished(record, is_new=record is not outcome)
                failures += record.status == Status.FAILED
        finally:
            folder.write_summary()
    return failures


def _slides_to_score(paths: list[Path], mask: Path | None) -> list[Path]:
    if mask and not mask.exists():
        raise SiteblindError(f"There is no mask {mask}; check the path.")
    slides = find_slides(paths, lambda path: is_result_picture(path) or bool(mask and path.resolve() == mask.resolve()))
    if mask and not mask.is_dir() and len(slides) > 1:
        raise SiteblindError("`mask=` must be a file for a single slide, or a folder with a mask for each.")
    return slides


def _written(result: SlideResult, folder: ResultFolder) -> SlideRecord:
    with metrics.STAGES.labels("write").time():
        record = folder.write(result)
    count_slide(record, metrics.COHORT)
    return record
