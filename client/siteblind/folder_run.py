"""Scores many slides into one folder, doing only what is missing there."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from siteblind import metrics
from siteblind.aliases import Progress
from siteblind.errors import SlideError
from siteblind.pipeline import overlapped
from siteblind.results.folder import ResultFolder
from siteblind.results.record import SlideRecord, SlideResult
from siteblind.scoring import Scorer
from siteblind.slides.discovery import mask_for, slide_name


@dataclass(frozen=True)
class FolderRun:
    scorer: Scorer
    folder: ResultFolder
    progress_of: Callable[[str], AbstractContextManager[Progress]]
    mpp: float | None = None
    masks: Path | None = None
    raw_features: bool = False

    def score(self, slides: list[Path]) -> Iterator[tuple[SlideRecord, bool]]:
        """Each slide's record in order, and whether it is new."""
        try:
            for outcome in overlapped(self._outcome, slides, self.scorer.workplace.slides_at_once):
                yield (self._written(outcome), True) if isinstance(outcome, SlideResult) else (outcome, False)
        finally:
            self.folder.write_summary()

    def _written(self, result: SlideResult) -> SlideRecord:
        with metrics.STAGES.labels("write").time():
            record = self.folder.write(result)
        metrics.count_slide(record, metrics.COHORT)
        return record

    def _outcome(self, path: Path) -> SlideResult | SlideRecord:
        try:
            mask = mask_for(self.masks, slide_name(path)) if self.masks else None
            wanted = self.scorer.blank_record(path, mpp=self.mpp, mask=mask, raw_features=self.raw_features)
            if earlier := self.folder.finished(wanted):
                return earlier
            with self.progress_of(slide_name(path)) as progress:
                return self.scorer.score(
                    path, mpp=self.mpp, mask=mask, raw_features=self.raw_features, progress=progress
                )
        except SlideError as error:
            return self.scorer.failure(path, error)
