"""The audit's own figures. Those that take weights serve the patient bootstrap, and NaN means undefined."""

import math

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from siteblind.types import Floats, Integers
from siteblind_training.cohort.rows import Rows
from siteblind_training.figures import macro_auc, macro_aucs, mean_defined, ratio

NEIGHBOURS = 21
QUERY_ROWS = 1024
MIN_PATIENTS_TO_NAME = 3
"""A site with fewer in a class is not scored there: a probe fitted on the other patients knows nothing of it, and
its AUC near zero would flatter the mean."""


def site_aucs(rows: Rows, guesses: Floats, weights: Floats) -> Floats:
    """Take the site AUCs within each class, so that a site's case mix does not count as leakage."""
    counts, aucs, sizes = rows.patient_counts(), [], []
    for label in np.unique(rows.label):
        inside, among = rows.label == label, np.flatnonzero(counts[:, label] >= MIN_PATIENTS_TO_NAME)
        aucs.append(macro_aucs(rows.site[inside], guesses[inside], weights[:, inside], among))
        sizes.append(inside.sum())
    return mean_defined(aucs, len(weights), sizes)


def accuracy_auc_f1(truth: Integers, probabilities: Floats) -> tuple[float, float, float]:
    guess = probabilities.argmax(axis=1)
    f1 = f1_score(truth, guess, labels=np.unique(truth), average="macro", zero_division=0)
    return float(np.mean(guess == truth)), macro_auc(truth, probabilities), float(f1)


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
    return ratio(pooled[:, 0], pooled.sum(axis=1))


def performance_drop(accuracies: Floats) -> float:
    """Return PathoROB's average drop. The rows go from no confounding upward, and the columns are repetitions."""
    return float(np.mean(accuracies[1:] / accuracies[0] - 1)) if accuracies[0].all() else math.nan


def retained_share(train: Floats, raw_train: Floats, test: Floats, raw_test: Floats) -> float:
    """Return the share of the raw features' variance that a linear map recovers from the embedding."""
    scale = StandardScaler().fit(raw_train).transform
    inverse = make_pipeline(StandardScaler(), Ridge(solver="cholesky")).fit(train.astype(float), scale(raw_train))
    return float(r2_score(scale(raw_test), inverse.predict(test), multioutput="variance_weighted"))
