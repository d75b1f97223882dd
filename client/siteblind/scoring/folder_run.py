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
from siteblind.scoring.runner import RunnerSettings, Sample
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


@dataclass(frozen=True)
class SlideTask:
    path: Path
    options: ScoreOptions
    masks: Masks | None = None
    """If these are given, they supply the mask, which can differ by scene."""
    columns: dict[str, str] | None = None
    """These are the slide's cells in the user's table, for the summary."""


def find_tasks(paths: list[Path], options: ScoreOptions) -> list[SlideTask]:
    """List the slides at or under `paths`. The mask among the `options` may be a folder with one for each."""
    if (mask := options.mask) and not mask.exists():
        raise SiteblindError(f"There is no mask {mask}; check the path.")
    slides = find_slides(
        paths, lambda path: is_result_picture(path) or bool(mask and real_path(path) == real_path(mask))
    )
    if mask and not mask.is_dir() and len(slides) > 1:
        raise SiteblindError("`mask=` must be a file for a single slide, or a folder with a mask for each.")
    masks = Masks(mask.absolute(), slides) if mask else None
    return [SlideTask(slide, options, masks) for slide in slides]


def score_slides(
    tasks: list[SlideTask], out: Path, settings: RunnerSettings, observer: RunObserver, table: Path | None = None
) -> list[list[SlideRecord]]:
    """Score the slides into the folder `out`, and return for each the record of each of its scenes.

    `table` is the file that the tasks came from.
    """
    folder, records = ResultFolder(out), list[list[SlideRecord]]()
    folder.require_writable([table])
    samples = [Sample(task.path.absolute(), task.options.mpp, task.options.scene) for task in tasks]
    with open_runner(replace(settings, samples=samples)) as runner:
        run = _Run(Scorer(runner), folder, observer)
        for task in {task.options.site: task for task in tasks}.values():  # This refuses a wrong site or model.
            run.scorer.header(task.path, replace(task.options, mask=None))
        folder.prepare()
        observer.started(run.scorer.card, run.scorer.engine)
        try:
            for task, outcomes in zip(tasks, map_overlapped(run.score, tasks, runner.slides_at_once), strict=True):
                records.append(run.keep(task, outcomes))
        finally:
            done = zip(tasks, records, strict=False)
            shifts = folder.write_summary(
                {each.name: task.columns for task, own in done for each in own if task.columns}
            )
    for shift in shifts:
        log.warning("%s", shift.advice)
    return records


@dataclass(frozen=True)
class _Run:
    scorer: Scorer
    folder: ResultFolder
    observer: RunObserver

    def score(self, task: SlideTask) -> list[SlideResult | SlideRecord]:
        """Return a new result, or else the record of an earlier one, for each scene of the slide."""
        slide, options, scene = task.path, task.options, task.options.scene
        try:
            options = replace(options, mask=task.masks.of(slide, scene) if task.masks else options.mask)
            if earlier := self.folder.finished(self.scorer.header(slide, options)):
                return [earlier]
            with self.observer.progress_of(slide_name(slide, scene)) as progress:
                return [self.scorer.score_with(slide, options, progress)]
        except SeveralScenesError as error:
            if options.mask and not task.masks:
                return [self.scorer.failure(slide, options, str(error))]
            scenes = (replace(task.options, scene=number) for number in range(1, error.count + 1))
            return [outcome for each in scenes for outcome in self.score(replace(task, options=each))]
        except SlideError as error:
            dropped = error.dropped if isinstance(error, FilteredError) else None
            return [self.scorer.failure(slide, options, self.observer.explain(error), dropped)]

    def keep(self, task: SlideTask, outcomes: list[SlideResult | SlideRecord]) -> list[SlideRecord]:
        """Write and report the outcomes of one file, and return their records."""
        records = []
        for outcome in outcomes:
            record = self._written(outcome) if isinstance(outcome, SlideResult) else outcome
            self.observer.finished(record, is_new=record is not outcome)
            records.append(record)
        if len(outcomes) > 1 and all(record.status != Status.FAILED for record in records):
            self.folder.withdraw(self.scorer.header(task.path, replace(task.options, mask=None)), bool(task.masks))
        return records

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
