"""Figures of merit. Those that take weights serve the patient bootstrap; NaN means that a figure is undefined."""

import math

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from siteblind.types import Floats, Integers, Mask
from siteblind_training.cohort.rows import Rows

NEIGHBOURS = 21
QUERY_ROWS = 1024
CALIBRATION_BINS = 10
MIN_PATIENTS_TO_NAME = 3
"""A site with fewer in a class is not scored there: a probe fitted on the other patients knows nothing of it, and
its AUC near zero would flatter the mean."""


def weighted_aucs(positive: Mask, scores: Floats, weights: Floats) -> Floats:
    """Return one AUC for each row of `weights`, from a single sort. Ties count half."""
    order = scores.argsort()
    starts = np.flatnonzero(np.r_[True, np.diff(scores[order]) > 0])
    ordered = weights[:, order]
    hits, misses = (np.add.reduceat(ordered * side[order], starts, axis=1) for side in (positive, ~positive))
    return _ratio((hits * (misses.cumsum(axis=1) - misses / 2)).sum(axis=1), hits.sum(axis=1) * misses.sum(axis=1))


def macro_aucs(truth: Integers, probabilities: Floats, weights: Floats, among: Integers | None = None) -> Floats:
    """Average the one-against-rest AUCs of the classes `among`, by default all that are present."""
    classes = np.unique(truth) if among is None else among
    return mean_defined([weighted_aucs(truth == k, probabilities[:, k], weights) for k in classes], len(weights))


def macro_auc(truth: Integers, probabilities: Floats) -> float:
    return float(macro_aucs(truth, probabilities, np.ones((1, len(truth))))[0])


def site_aucs(rows: Rows, guesses: Floats, weights: Floats) -> Floats:
    """Take the site AUCs within each class, so that a site's case mix does not count as leakage."""
    counts, aucs, sizes = rows.patient_counts(), [], []
    for label in np.unique(rows.label):
        inside, among = rows.label == label, np.flatnonzero(counts[:, label] >= MIN_PATIENTS_TO_NAME)
        aucs.append(macro_aucs(rows.site[inside], guesses[inside], weights[:, inside], among))
        sizes.append(inside.sum())
    return mean_defined(aucs, len(weights), sizes)


def mean_defined(figures: list[Floats], length: int, sizes: list[int] | None = None) -> Floats:
    """Average arrays of this `length`, leaving out NaN."""
    stacked = np.reshape(figures, (len(figures), length))
    counted = np.isfinite(stacked) * np.reshape(sizes or [1] * len(figures), (-1, 1))
    return _ratio((np.nan_to_num(stacked) * counted).sum(axis=0), counted.sum(axis=0))


def accuracy_auc_f1(truth: Integers, probabilities: Floats) -> tuple[float, float, float]:
    guess = probabilities.argmax(axis=1)
    f1 = f1_score(truth, guess, labels=np.unique(truth), average="macro", zero_division=0)
    return float(np.mean(guess == truth)), macro_auc(truth, probabilities), float(f1)


def calibration_error(truth: Integers, probabilities: Floats) -> float:
    """Return the expected gap between the top class's probability and how often it is right."""
    confidence = probabilities.max(axis=1)
    gap = confidence - (probabilities.argmax(axis=1) == truth)
    return float(np.abs(np.bincount(np.ceil(confidence * CALIBRATION_BINS).astype(int), gap)).sum() / len(truth))


def neighbour_counts(embeddings: Floats, rows: Rows, neighbours: int = NEIGHBOURS) -> Integers:
    """Count how many of each tile's nearest tiles from other patients share only its class, and only its site."""
    unit, counts = normalize(embeddings), []
    for start in range(0, len(rows), QUERY_ROWS):
        query = slice(start, start + QUERY_ROWS)
        distance = np.where(rows.patient[query, None] == rows.patient, np.inf, -unit[query] @ unit.T)
        nearest = np.argpartition(distance, min(neighbours, len(rows) - 1), axis=1)[:, :neighbours]
        other, label, site = (codes[nearest] == codes[query, None] for codes in (rows.patient, rows.label, rows.site))
        counts.append(np.stack([label & ~site & ~other, ~label & site & ~other], axis=2).sum(axis=1))
    return np.concatenate(counts)


def robustness_indices(counts: Integers, weights: Floats) -> Floats:
    """Return PathoROB's index: the share of the neighbours in `counts` that the disease explains."""
    pooled = weights @ counts
    return _ratio(pooled[:, 0], pooled.sum(axis=1))


def performance_drop(accuracies: Floats) -> float:
    """Return PathoROB's average drop. The rows go from no confounding upward, and the columns are repetitions."""
    return float(np.mean(accuracies[1:] / accuracies[0] - 1)) if accuracies[0].all() else math.nan


def retained_share(train: Floats, raw_train: Floats, test: Floats, raw_test: Floats) -> float:
    """Return the share of the raw features' variance that a linear map recovers from the embedding."""
    scale = StandardScaler().fit(raw_train).transform
    inverse = make_pipeline(StandardScaler(), Ridge(solver="cholesky")).fit(train.astype(float), scale(raw_train))
    return float(r2_score(scale(raw_test), inverse.predict(test), multioutput="variance_weighted"))


def patient_weights(rows: Rows, draws: int, random: np.random.Generator) -> Floats:
    """Return a row of ones, then for each draw how often each tile's patient was resampled."""
    patient = pd.factorize(rows.patient)[0]
    drawn = random.multinomial(rows.patients, np.full(rows.patients, 1 / rows.patients), draws)
    return np.vstack([np.ones(len(rows)), drawn[:, patient]])


def defined(value: float) -> float | None:
    return round(float(value), 4) if math.isfinite(value) else None


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.asarray(top / np.where(bottom > 0, bottom, np.nan))
