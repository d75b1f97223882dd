"""Settles how a model scores a slide: its pooling, and the amount of tissue that this is good for."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from siteblind.errors import CohortError
from siteblind.model.card import Pooling, TissueRange
from siteblind.model.focus import FOCUS_TILES
from siteblind.model.names import find_name
from siteblind.model.pooling import TileScores
from siteblind.slides.discovery import PICTURE_SUFFIXES
from siteblind.types import Floats
from siteblind_training.adaptor.sites import Sites
from siteblind_training.cohort.rows import Rows
from siteblind_training.heads.attention import AttentionSettings, Evidence, fit_attention
from siteblind_training.heads.operating_point import require_patients
from siteblind_training.heads.pooling import FittedPooling, fit_pooling, fit_search

TISSUE_MARGIN, ENOUGH_TILES, SAMPLED_SHARE = 4, 100, 0.1


@dataclass(frozen=True)
class Question:
    """What a slide's score is to answer."""

    by_tile: bool
    """The labels describe tiles, not slides."""
    positive: int | None
    sensitivity: float | None

    @classmethod
    def of(cls, rows: Rows, cohort: pd.DataFrame, positive: str | None, sensitivity: float | None) -> Question:
        name = None if positive is None else find_name(positive, rows.classes)
        if positive is not None and name is None:
            raise CohortError(f"`positive=` must be one of the labels ({', '.join(rows.classes[:20]) or 'none'}).")
        number = None if name is None else rows.classes.index(name)
        if sensitivity is not None:
            if number is None or not 0 < sensitivity < 1:
                raise CohortError("Give `sensitivity=` as a share, such as 0.95, and the class to find as `positive=`.")
            require_patients(sensitivity, rows.subset(rows.label == number).patients)
        return cls(rows.has_tile_labels or _are_single_patches(cohort), number, sensitivity)

    @property
    def is_search(self) -> bool:
        """Tell whether the question is if a slide holds any tiles of the positive class."""
        return self.by_tile and self.positive is not None

    @property
    def sought(self) -> int | None:
        """This is the column of the slide scores for the positive class. A search has it first."""
        return 0 if self.is_search else self.positive


@dataclass(frozen=True)
class SlideHead:
    fitted: FittedPooling
    evidence: Evidence | None = None
    unplaced: Pooling | None = None


def tissue_range(rows: Rows, question: Question) -> TissueRange:
    """Return the numbers of tiles that the slide scores were fitted on, with a wide margin."""
    if question.by_tile:  # A focus is looked for, which a larger slide does not dilute.
        return TissueRange(fewest=FOCUS_TILES, most=None)
    counts = np.unique(rows.labelled().slide, return_counts=True)[1]
    is_sampled = np.mean(counts == counts.max()) >= SAMPLED_SHARE  # The slides may then have been of any size.
    fewest = math.ceil(np.quantile(counts, 0.05) / TISSUE_MARGIN)
    return TissueRange(fewest=min(fewest, ENOUGH_TILES), most=None if is_sampled else TISSUE_MARGIN * int(counts.max()))


def simple_head(rows: Rows, probabilities: Floats, question: Question, seed: int) -> SlideHead:
    """Pool the tiles' own probabilities, which must be held-out."""
    if not question.by_tile or question.positive is None:
        return SlideHead(fit_pooling(rows, TileScores(probabilities)))
    placed, unplaced = (fit_search(rows, probabilities, question.positive, each, seed) for each in (True, False))
    return SlideHead(placed, unplaced=unplaced.pooling)


def attention_head(rows: Rows, sites: Sites, settings: AttentionSettings, seed: int) -> SlideHead:
    evidence, cross_fitted = fit_attention(rows, sites, settings, seed)
    return SlideHead(fit_pooling(rows, TileScores(np.empty((len(rows), 0)), cross_fitted), ["attention"]), evidence)


def _are_single_patches(cohort: pd.DataFrame) -> bool:
    """Tell whether each row is a picture that names no slide. Otherwise a slide's only row stands for all of it."""
    return bool(
        "path" in cohort
        and "x" not in cohort
        and cohort.slide.is_unique
        and cohort.path.str.lower().str.endswith(PICTURE_SUFFIXES).all()
    )
