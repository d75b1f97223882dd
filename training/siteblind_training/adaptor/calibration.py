"""Makes scores into honest probabilities, for tiles and for slides."""

from dataclasses import dataclass
from typing import get_args

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from siteblind.aliases import Floats
from siteblind.card import Pooling, PoolingStatistic
from siteblind.pooling import pooling_statistic
from siteblind_training.adaptor.data import Rows

PRIOR_WEIGHT = 0.5
"""Pulls toward the scores as they are; it keeps a small, perfectly separated sample from claiming certainty."""
SMALLEST_SCALE = 0.01
"""Above zero: calibration may doubt the scores, but never reverse or erase their order."""
WORTHWHILE_GAIN = 0.01


@dataclass(frozen=True)
class Calibration:
    scale: float
    bias: Floats
    probabilities: Floats
    loss: float


def fit_calibration(scores: Floats, targets: Floats) -> Calibration:
    """Fit softmax(scale × scores + bias) to `targets`, whose rows each sum to 1."""
    prior = np.r_[1.0, np.zeros(scores.shape[1])]

    def objective(parameters: Floats) -> tuple[float, Floats]:
        log_probabilities = log_softmax(parameters[0] * scores.astype(np.float64) + parameters[1:], axis=1)
        error, offset = np.exp(log_probabilities) - targets, parameters - prior
        loss = PRIOR_WEIGHT * offset @ offset / 2 - (targets * log_probabilities).sum()
        gradient = np.r_[(error * scores).sum(), error.sum(axis=0)] + PRIOR_WEIGHT * offset
        return loss / len(scores), gradient / len(scores)

    found = minimize(objective, prior, jac=True, bounds=[(SMALLEST_SCALE, None)] + [(None, None)] * scores.shape[1])
    scale, bias = float(found.x[0]), found.x[1:]
    return Calibration(scale, bias, softmax(scale * scores + bias, axis=1), float(found.fun))


def fit_pooling(rows: Rows, probabilities: Floats) -> Pooling:
    """`probabilities` must be held-out. A slide's target is its class or, if tiles are labelled, its class shares."""
    slides = list(pd.Series(rows.slide).groupby(rows.slide).indices.values())
    targets = np.stack([np.bincount(rows.label[tiles], minlength=len(rows.classes)) / len(tiles) for tiles in slides])
    fits = {
        statistic: fit_calibration(np.stack([pooling_statistic(probabilities[t], statistic) for t in slides]), targets)
        for statistic in get_args(PoolingStatistic)
    }
    # The plain mean is the easiest to explain, so another must beat it clearly.
    best = min(fits, key=lambda statistic: fits[statistic].loss - WORTHWHILE_GAIN * (statistic == "mean_probability"))
    return Pooling(statistic=best, scale=fits[best].scale, bias=fits[best].bias.tolist())
