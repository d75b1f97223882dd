"""Fits the threshold at which a slide is called positive."""

import math

import numpy as np
from scipy.stats import binom

from siteblind.errors import CohortError
from siteblind.types import Floats, Integers

CONFIDENCE = 0.95
ROUNDING = 1e-9


def require_patients(sensitivity: float, patients: int) -> None:
    """Even the lowest of n scores gives the sensitivity only with a probability of 1 - sensitivity ** n."""
    if patients < (needed := math.ceil(math.log(1 - CONFIDENCE) / math.log(sensitivity))):
        most = math.floor(100 * (1 - CONFIDENCE) ** (1 / max(patients, 1))) / 100
        raise CohortError(
            f"To promise a sensitivity of {sensitivity:g} with {CONFIDENCE:.0%} confidence takes {needed} held-out "
            f"patients of the positive class, and there are {patients}; add more, "
            f"or give a `sensitivity=` of at most {most:g}."
        )


def fit_threshold(scores: Floats, patient: Integers, sensitivity: float) -> float:
    """Return the highest threshold that this share of new positive patients reach, with `CONFIDENCE`.

    It is a one-sided tolerance limit (Wilks, 1941) of held-out positive slides, each patient's together counting once.
    """
    order = scores.argsort()
    _, index, counts = np.unique(patient[order], return_inverse=True, return_counts=True)
    require_patients(sensitivity, len(counts))
    allowed = (binom.cdf(np.arange(len(counts)), len(counts), 1 - sensitivity) <= 1 - CONFIDENCE + ROUNDING).sum() - 1
    missed = np.cumsum(1 / counts[index]) - 1 / counts[index]
    return float(scores[order[missed <= max(0, allowed) + ROUNDING][-1]])
