"""Chooses and calibrates the way in which tile scores become a slide's. All tile scores here must be held-out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from siteblind.model.card import Pooling, PoolingStatistic
from siteblind.model.pooling import TileScores, pooling_statistic
from siteblind.types import Floats, Integers, Mask
from siteblind_training.adaptor.calibration import fit_calibration
from siteblind_training.cohort.rows import Rows

SIMPLE: tuple[PoolingStatistic, ...] = ("mean_probability", "mean_logit", "top_tenth")
WORTHWHILE_GAIN = 0.01
MADE_UP_SLIDES, SLIDE_SHAPE, FOCUS_SIDE = 2000, (20, 25), 5
POOLED_PATIENTS = 30


@dataclass(frozen=True)
class FittedPooling:
    """Each array has a row for each held-out slide."""

    pooling: Pooling
    loss: float
    scores: Floats
    truth: Integers
    patient: Integers


def fit_pooling(rows: Rows, tiles: TileScores, statistics: Sequence[PoolingStatistic] = SIMPLE) -> FittedPooling:
    """A slide's target is its class or, if tiles are labelled, its class shares. The slides are in order of code."""
    slides = rows.by_slide()
    targets = np.stack([np.bincount(rows.label[own], minlength=len(rows.classes)) / len(own) for own in slides])
    patient, fits = rows.patient[[own[0] for own in slides]], []
    for statistic in statistics:
        figures = np.stack([pooling_statistic(tiles.subset(own), statistic) for own in slides])
        fits.append(_calibrated(statistic, figures, targets, patient))
    # The plain mean is the easiest to explain, so another must beat it clearly.
    return min(fits, key=lambda fit: fit.loss - WORTHWHILE_GAIN * (fit.pooling.statistic == "mean_probability"))


def fit_search(rows: Rows, probabilities: Floats, positive: int, is_placed: bool, seed: int) -> FittedPooling:
    """Calibrate the answer to "is there any?" from tile labels. Column 0 of the scores is for any, and 1 for none.

    Labelled tiles seldom cover whole slides, so slides are made up: one patient's other tissue, in half of them with
    one focus from one patient. Without places only the highest tiles count, and one patient has too few tiles to show
    how high chance goes, so the other tissue is then that of many.
    """
    statistic: PoolingStatistic = "focus" if is_placed else "top_share"
    random = np.random.default_rng(seed)
    foci, others = (_by_patient(rows, own) for own in (rows.label == positive, rows.label != positive))
    places = 2 * np.indices(SLIDE_SHAPE).reshape(2, -1).T
    in_focus, figures, patient = (places < 2 * FOCUS_SIDE).all(axis=1), [], []
    for number in range(MADE_UP_SLIDES):
        hosts = random.permutation(len(others))[: 1 if is_placed else POOLED_PATIENTS]
        tiles = random.choice(np.concatenate([others[host] for host in hosts]), len(places))
        if number % 2 == 0:
            tiles[in_focus] = random.choice(foci[number // 2 % len(foci)], in_focus.sum())
        figures.append(pooling_statistic(TileScores(probabilities[tiles], places=places), statistic, positive))
        patient.append(rows.patient[tiles[0]])
    return _calibrated(statistic, np.stack(figures), np.resize(np.eye(2), (MADE_UP_SLIDES, 2)), np.array(patient))


def _by_patient(rows: Rows, wanted: Mask) -> list[Integers]:
    index = np.flatnonzero(wanted)
    return [index[own] for own in pd.Series(index).groupby(rows.patient[index]).indices.values()]


def _calibrated(statistic: PoolingStatistic, figures: Floats, targets: Floats, patient: Integers) -> FittedPooling:
    fit = fit_calibration(figures, targets)
    pooling = Pooling(statistic=statistic, scale=fit.scale, bias=fit.bias.tolist())
    return FittedPooling(pooling, fit.loss, fit.probabilities, targets.argmax(axis=1), patient)
