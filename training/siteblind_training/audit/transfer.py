"""What the hospital costs: scores at hospitals left out of training, and after confounded training."""

import numpy as np
import pandas as pd
from sklearn.metrics import recall_score

from siteblind.types import Floats, Integers, Mask
from siteblind_training.adaptor.blind import BlindSettings
from siteblind_training.audit import metrics
from siteblind_training.audit.compared_methods import Method, run_method
from siteblind_training.audit.findings import Confounded, Hospital
from siteblind_training.audit.probes import linear_probe, tuned_disease_probe
from siteblind_training.cohort.rows import Rows
from siteblind_training.figures import calibration_error, defined

MOST_LEFT_OUT = 6
CONFOUNDING = (0.0, 0.25, 0.5, 0.75, 1.0)
REPETITIONS = 10
MIN_PATIENTS_PER_CELL = 2


def hospital_groups(rows: Rows) -> dict[str, Mask]:
    """Make each hospital a group. If there are many, only the largest stand alone and the rest form one group."""
    by_size = np.argsort(-rows.patient_counts().sum(axis=1), kind="stable")[: len(np.unique(rows.site))]
    alone = by_size if len(by_size) <= MOST_LEFT_OUT else by_size[: MOST_LEFT_OUT - 1]
    groups = {rows.sites[site]: rows.site == site for site in alone}
    if len(alone) < len(by_size):
        groups[f"{len(by_size) - len(alone)} smaller hospitals"] = ~np.isin(rows.site, alone)
    return {name: group for name, group in groups.items() if rows.subset(~group).filtered().patients > 1}


def leave_out(method: Method, rows: Rows, name: str, group: Mask, settings: BlindSettings) -> Hospital:
    test = rows.subset(group)
    outcome = run_method(method, train := rows.subset(~group).filtered(), test, settings)
    probabilities = tuned_disease_probe(outcome.seen, train, outcome.unseen)
    accuracy, auc, _ = metrics.accuracy_auc_f1(test.label, probabilities)
    return Hospital(
        name=name,
        patients=test.patients,
        accuracy=defined(accuracy),
        auc=defined(auc),
        calibration_error=defined(calibration_error(test.label, probabilities)),
    )


def confounded_training(method: Method, rows: Rows, settings: BlindSettings) -> Confounded | None:
    """The method is fitted on half the patients. Classifiers are then trained, and tested, on the other half."""
    half = rows.folds(2, settings.seed)[0]
    fresh = rows.subset(half)
    if (sides := _sides(fresh)) is None:
        return None
    embeddings = run_method(method, rows.subset(~half).filtered(), fresh, settings).unseen
    random = np.random.default_rng(settings.seed)
    accuracies = np.stack([_accuracies(embeddings, fresh, sides, random) for _ in range(REPETITIONS)], axis=1)
    return Confounded(
        confounding=list(CONFOUNDING),
        accuracy=accuracies.mean(axis=1).round(4).tolist(),
        drop=defined(metrics.performance_drop(accuracies)),
    )


def _sides(rows: Rows) -> tuple[Integers, Integers] | None:
    """Assign each row to one of two class groups and two hospital groups, or return None if a pairing is too small."""
    counts = rows.patient_counts()
    label, site = _halves(counts.sum(axis=0))[rows.label], _halves(counts.sum(axis=1))[rows.site]
    cells = pd.Series(rows.patient).groupby(2 * label + site).nunique()
    return (label, site) if len(cells) == 4 and cells.min() >= 2 * MIN_PATIENTS_PER_CELL else None


def _halves(sizes: Integers) -> Integers:
    side, totals = np.zeros(len(sizes), np.int64), [0, 0]
    for index in np.argsort(-sizes, kind="stable"):
        side[index] = np.argmin(totals)
        totals[side[index]] += sizes[index]
    return side


def _accuracies(
    embeddings: Floats, rows: Rows, sides: tuple[Integers, Integers], random: np.random.Generator
) -> Floats:
    """Score classifiers whose training sets have one size, and tie class to hospital more and more."""
    test = rows.folds(3, int(random.integers(2**31)))[0]
    turn = random.integers(2)
    cells = [(label, site) for label in (0, 1) for site in (0, 1)]
    pools = [random.permutation(np.unique(rows.patient[~test & (sides[0] == a) & (sides[1] == b)])) for a, b in cells]
    accuracies = []
    for confounding in CONFOUNDING:
        train = np.zeros(len(rows), bool)
        for (label, site), pool in zip(cells, pools, strict=True):
            size = min(len(pools[2 * label]), len(pools[2 * label + 1]))
            favoured = round(size * (1 + confounding) / 2)
            chosen = pool[: favoured if label ^ site == turn else size - favoured]
            train |= np.isin(rows.patient, chosen) & (sides[0] == label) & (sides[1] == site)
        train = train if train.any() else ~test
        guess = linear_probe(embeddings[train], rows.label[train], len(rows.classes), embeddings[test], balanced=True)
        truth = rows.label[test]
        accuracies.append(recall_score(truth, guess.argmax(axis=1), labels=np.unique(truth), average="macro"))
    return np.array(accuracies)
