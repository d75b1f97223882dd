"""Gives each slide of a cohort the score that serving would, from its features or from its file."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from siteblind.errors import CohortError
from siteblind.model.card import ModelCard
from siteblind.model.pooling import TileScores, score_slide
from siteblind.results.record import ScoredRecord, SlideRecord
from siteblind.scoring.folder_run import RunObserver, score_slides
from siteblind.scoring.runner import RunnerSettings
from siteblind.scoring.scorer import ScoreOptions
from siteblind.tiler.grid import MOST_CELLS
from siteblind.triton import contract
from siteblind.types import Integers, Progress, ignore_progress
from siteblind_training.cohort.features import CHUNK_ROWS, Features
from siteblind_training.cohort.sites import profile_numbers
from siteblind_training.embedding.sources import Sources, scoring_tasks
from siteblind_training.model_folder import Model
from siteblind_training.profiles.belonging import require_belonging
from siteblind_training.profiles.graph import GraphOutput

DETAILS = ("profile", "tiles", "call", "unfamiliar", "unplaced", "error", "no_call")
TOUCHING, NEIGHBOURS = 1.05, 4


def score_features(model: Model, features: Features, progress: Progress = ignore_progress) -> list[dict[str, Any]]:
    """Return each slide's `scores` and `DETAILS`, in the order of their first rows. An unknown site is unnamed."""
    require_belonging(model, features)
    card = model.card
    names = [contract.PROBABILITIES, contract.DISTANCE, *[contract.EVIDENCE] * card.has_attention]
    graphs, cohort, found = [GraphOutput(model.graph, name) for name in names], features.cohort, []
    has_places = card.unplaced_pooling and "x" in cohort and "y" in cohort
    corners = cohort[["x", "y"]].apply(pd.to_numeric, errors="coerce").to_numpy(float) if has_places else None
    slides, sites = (
        cohort.groupby(pd.factorize(cohort.slide)[0]).indices.values(),
        profile_numbers(card, cohort.site, features.table, required=False),
    )
    for rows in slides:
        number = sites[rows[0]]
        chunks = (features.values[rows[start : start + CHUNK_ROWS]] for start in range(0, len(rows), CHUNK_ROWS))
        outputs = [[graph(chunk, number) for graph in graphs] for chunk in chunks]
        probabilities, distances, *evidence = map(np.concatenate, zip(*outputs, strict=True))
        places = None if corners is None else _places(corners[rows])
        score = score_slide(card, TileScores(probabilities, evidence[0] if evidence else None, places), distances)
        details = (card.profiles[number - 1].name if number else None, len(rows), score.call, score.unfamiliarity > 1)
        is_unplaced = bool(card.unplaced_pooling) and places is None
        found.append(
            {
                "scores": score.probabilities,
                **dict(zip(DETAILS, (*details, is_unplaced, None, score.no_call), strict=True)),
            }
        )
        progress(len(found), len(slides))
    return found


def score_files(
    card: ModelCard, sources: Sources, out: Path, settings: RunnerSettings, observer: RunObserver
) -> list[dict[str, Any]]:
    """Score the files into the folder `out` as `score` does, and return the same as `score_features`."""
    if (repeated := sources.cohort.slide.duplicated()).any():
        raise CohortError(f"{sources.table}, line {repeated.idxmax()}: another file has this slide's id; rename one.")
    records = score_slides(
        scoring_tasks(sources, ScoreOptions(needs_profile=False, model=card.identity)), out, settings, observer
    )
    return list(map(_of_records, records))


def _of_records(scenes: list[SlideRecord]) -> dict[str, Any]:
    if len(scenes) > 1:
        return {"scores": {}, "error": "It holds several scans; give each a row, with its number in a column `scene`."}
    if not isinstance(record := scenes[0], ScoredRecord):
        return {"scores": {}, "error": record.error or "No tissue was found."}
    return {"scores": record.probabilities, **{name: getattr(record, name, False) for name in DETAILS}}


def _places(corners: Any) -> Integers | None:
    """Return the tiles' places on their grid, whatever the unit, or None if they are a sample that hardly touches."""
    if len(corners) <= NEIGHBOURS or not np.isfinite(corners).all():
        return None
    gaps = KDTree(corners).query(corners, [2, NEIGHBOURS + 1], p=np.inf)[0]
    side = np.quantile(gaps[:, 0], 0.05)
    if not side or np.median(gaps[:, 1]) > TOUCHING * side or np.ptp(corners, axis=0).prod() > MOST_CELLS * side**2:
        return None
    return np.asarray((2 * (corners - corners.min(axis=0)) / side).round(), np.int64)
