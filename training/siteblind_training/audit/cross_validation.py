"""The paper's protocol, with stricter probes beside its own."""

from dataclasses import dataclass

import numpy as np

from siteblind.types import Floats, Integers
from siteblind_training.adaptor.blind import BlindSettings
from siteblind_training.adaptor.paper import PaperSettings
from siteblind_training.audit import metrics
from siteblind_training.audit.compared_methods import Method, run_adaptor, run_method
from siteblind_training.audit.findings import Figure, SweepPoint
from siteblind_training.audit.probes import guess_sites, linear_probe, mlp_probe, tuned_disease_probe
from siteblind_training.cohort.rows import Rows
from siteblind_training.figures import (
    cross_validated_interval,
    defined,
    macro_auc,
    macro_aucs,
    mean_defined,
    patient_weights,
)

FOLDS = 3
"""The paper takes five. Three are quicker, and large enough to judge the hospital in a cohort of its size."""
DRAWS = 200
STRENGTHS = (0.0, 0.1, 0.25, 0.5, 1.0, 2.0)


@dataclass(frozen=True)
class Fold:
    """Each figure holds its value, followed by its bootstrap draws if it has any."""

    figures: dict[str, Floats]
    embeddings: Floats


def can_score(rows: Rows, folds: int, seed: int) -> bool:
    counts = (rows.subset(fold).patient_counts() for fold in rows.folds(folds, seed))
    return any(each.max() >= metrics.MIN_PATIENTS_TO_NAME for each in counts)


def audit_fold(method: Method, train: Rows, test: Rows, settings: BlindSettings) -> Fold:
    outcome = run_method(method, train, test, settings, with_head=True)
    seen, unseen = outcome.seen, outcome.unseen
    # The same draws for every method of a fold, and others for the next fold.
    weights = patient_weights(test.patient, DRAWS, np.random.default_rng([settings.seed, int(test.position[0])]))
    by_mlp, by_linear = (guess_sites(probe, seen, train, unseen, test) for probe in (mlp_probe, linear_probe))
    by_disease_probe = mlp_probe(seen, train.label, len(train.classes), unseen)
    figures = {
        **_table_one("hospital", test.site, by_mlp[0]),
        **_table_one("disease_probe", test.label, by_disease_probe),
        "site_mlp": _stronger(test, by_mlp, weights),
        "site_linear": _stronger(test, by_linear, weights),
        "robustness": metrics.robustness_indices(metrics.neighbour_counts(unseen, test), weights),
        "retained": np.array([metrics.retained_share(seen, train.features().numpy(), unseen, test.features().numpy())]),
        "disease": macro_aucs(test.label, tuned_disease_probe(seen, train, unseen), weights),
    }
    if test.kept.any() and not test.kept.all():
        figures |= _table_one("filtered_hospital", test.site[test.kept], by_mlp[0][test.kept])
        figures |= _table_one("filtered_disease_probe", test.label[test.kept], by_disease_probe[test.kept])
    if outcome.head is not None:
        figures["disease_head"] = macro_aucs(test.label, outcome.head, weights)
    if outcome.adversary is not None:
        figures["site_adversary"] = metrics.site_aucs(test, outcome.adversary, weights)
    return Fold(figures, unseen)


def summarise(folds: list[Fold]) -> dict[str, Figure]:
    names = dict.fromkeys(name for fold in folds for name in fold.figures)
    return {name: _figure([fold.figures[name] for fold in folds if name in fold.figures]) for name in names}


def sweep_point(train: Rows, test: Rows, strength: float, seed: int) -> SweepPoint:
    outcome = run_adaptor(train, test, PaperSettings(strength=strength, seed=seed), with_head=True)
    assert outcome.adversary is not None
    assert outcome.head is not None
    probe = mlp_probe(outcome.seen, train.site, len(train.sites), outcome.unseen)
    return SweepPoint(
        strength=strength,
        adversary_auc=defined(macro_auc(test.site, outcome.adversary)),
        probe_auc=defined(macro_auc(test.site, probe)),
        disease_accuracy=defined(metrics.accuracy_auc_f1(test.label, outcome.head)[0]),
    )


def _table_one(task: str, truth: Integers, probabilities: Floats) -> dict[str, Floats]:
    scores = metrics.accuracy_auc_f1(truth, probabilities)
    return {f"{task}_{name}": np.array([score]) for name, score in zip(("accuracy", "auc", "f1"), scores, strict=True)}


def _stronger(test: Rows, guesses: tuple[Floats, Floats], weights: Floats) -> Floats:
    return np.asarray(np.maximum(*(metrics.site_aucs(test, guess, weights) for guess in guesses)))


def _figure(folds: list[Floats]) -> Figure:
    values = [fold[0] for fold in folds if np.isfinite(fold[0])]
    if not values:
        return Figure(mean=None, std=None)
    interval = cross_validated_interval(mean_defined(folds, len(folds[0])))
    return Figure(mean=defined(np.mean(values)), std=defined(np.std(values)), interval=interval)
