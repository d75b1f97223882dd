"""Makes scores into honest probabilities, for tiles and for slides."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from siteblind.types import Floats

PRIOR_WEIGHT = 0.5
"""This pulls toward the scores as they are, so that a small, perfectly separated sample claims no certainty."""
SMALLEST_SCALE = 0.01
"""This is above zero, so that calibration can never reverse or erase the order of the scores."""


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
