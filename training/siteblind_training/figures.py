"""Figures of merit. Those that take weights give one for each row of them, and NaN means that it is undefined."""

import math

import numpy as np

from siteblind.types import Floats, Integers, Mask

CALIBRATION_BINS = 10


def patient_weights(patient: Integers, draws: int, random: np.random.Generator) -> Floats:
    """Return a row of ones, then for each draw how often each row's patient was resampled."""
    patients, index = np.unique(patient, return_inverse=True)
    drawn = random.multinomial(len(patients), np.full(len(patients), 1 / len(patients)), draws)
    return np.vstack([np.ones(len(patient)), drawn[:, index]])


def cross_validated_interval(draws: Floats) -> tuple[float, float] | None:
    """Return the 95% interval of a figure from 0 to 1, given its value and then its draws from resampling patients.

    Each patient also trains the models that score the others, which can double the variance that resampling shows.
    """
    if not (np.isfinite(draws[0]) and np.isfinite(draws[1:]).any()):
        return None
    low, high = draws[0] + math.sqrt(2) * (np.nanquantile(draws[1:], [0.025, 0.975]) - draws[0])
    return round(max(0, float(low)), 4), round(min(1, float(high)), 4)


def calibration_errors(confidence: Floats, is_true: Mask, weights: Floats) -> Floats:
    """Return the expected gap between a probability and how often what it states is true."""
    bins = np.eye(CALIBRATION_BINS)[calibration_bin(confidence)]
    return ratio(np.abs((weights * (confidence - is_true)) @ bins).sum(axis=1), weights.sum(axis=1))


def calibration_bin(confidence: Floats) -> Integers:
    return np.asarray((np.ceil(confidence * CALIBRATION_BINS) - 1).clip(0, CALIBRATION_BINS - 1), np.int64)


def calibration_error(truth: Integers, probabilities: Floats) -> float:
    """Return the calibration error of the top class."""
    is_right = probabilities.argmax(axis=1) == truth
    return float(calibration_errors(probabilities.max(axis=1), is_right, np.ones((1, len(truth))))[0])


def weighted_aucs(positive: Mask, scores: Floats, weights: Floats) -> Floats:
    """Return one AUC for each row of `weights`, from a single sort. Ties count half."""
    order = scores.argsort()
    starts = np.flatnonzero(np.r_[True, np.diff(scores[order]) > 0])
    ordered = weights[:, order]
    hits, misses = (np.add.reduceat(ordered * side[order], starts, axis=1) for side in (positive, ~positive))
    return ratio((hits * (misses.cumsum(axis=1) - misses / 2)).sum(axis=1), hits.sum(axis=1) * misses.sum(axis=1))


def macro_aucs(truth: Integers, probabilities: Floats, weights: Floats, among: Integers | None = None) -> Floats:
    """Average the one-against-rest AUCs of the classes `among`, by default all that are present."""
    classes = np.unique(truth) if among is None else among
    return mean_defined([weighted_aucs(truth == k, probabilities[:, k], weights) for k in classes], len(weights))


def macro_auc(truth: Integers, probabilities: Floats) -> float:
    return float(macro_aucs(truth, probabilities, np.ones((1, len(truth))))[0])


def mean_defined(figures: list[Floats], length: int, sizes: list[int] | None = None) -> Floats:
    """Average arrays of this `length`, leaving out NaN."""
    stacked = np.reshape(figures, (len(figures), length))
    counted = np.isfinite(stacked) * np.reshape(sizes or [1] * len(figures), (-1, 1))
    return ratio((np.nan_to_num(stacked) * counted).sum(axis=0), counted.sum(axis=0))


def defined(value: float) -> float | None:
    return round(float(value), 4) if math.isfinite(value) else None


def ratio(top: Floats, bottom: Floats) -> Floats:
    return np.asarray(top / np.where(bottom > 0, bottom, np.nan))
