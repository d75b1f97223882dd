"""Fits the threshold at which a slide is called positive."""

import math

import numpy as np

from siteblind.errors import CohortError
from siteblind.model.card import OperatingPoint
from siteblind.types import Floats, Integers, Mask

ROUNDING = 1e-9


def require_patients(sensitivity: float, patients: int) -> None:
    if patients < (needed := math.ceil(sensitivity / (1 - sensitivity) - ROUNDING)):
        raise CohortError(
            f"A sensitivity of {sensitivity:g} takes {needed} held-out patients of the positive class, and there are "
            f"{patients}; add more, or ask for a lower `sensitivity=`."
        )


def fit_operating_point(scores: Floats, is_positive: Mask, patient: Integers, sensitivity: float) -> OperatingPoint:
    """Take the highest threshold that a new positive patient is expected to reach this often.

    It is a conformal quantile of held-out slides, in which each patient's slides together count once.
    """
    order = np.flatnonzero(is_positive)[scores[is_positive].argsort()]
    _, index, counts = np.unique(patient[order], return_inverse=True, return_counts=True)
    require_patients(sensitivity, len(counts))
    missed = np.cumsum(1 / counts[index]) - 1 / counts[index]
    threshold = float(scores[order[missed <= max(0, (1 - sensitivity) * (len(counts) + 1) - 1) + ROUNDING][-1]])
    specificity = round(float(np.mean(scores[~is_positive] < threshold)), 4)
    return OperatingPoint(threshold=threshold, sensitivity=sensitivity, specificity=specificity)
