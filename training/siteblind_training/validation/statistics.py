"""The figures of a group of slides, with intervals from resampling their patients."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from siteblind.types import Floats, Integers, Mask
from siteblind_training.figures import calibration_errors, mean_defined, patient_weights, ratio, weighted_aucs
from siteblind_training.validation.findings import Estimate, Figures

DRAWS, DRAWS_AT_ONCE = 1000, 100


@dataclass(frozen=True)
class Cases:
    """These are slides or patients. The first four arrays have a column for each class that is judged."""

    truth: Mask
    scores: Floats
    """These are NaN for a case that could not be scored."""
    called: Mask
    cleared: Mask
    """A case is called as the class, or cleared of it, or neither if it got no call."""
    patient: Integers

    @property
    def is_scored(self) -> Mask:
        return np.asarray(np.isfinite(self.scores).all(axis=1))

    def subset(self, index: Mask) -> Self:
        return replace(self, **{name: values[index] for name, values in vars(self).items()})


def cases_of(label: Integers, scores: Floats, patient: Integers, positive: int | None, calls: Integers | None) -> Cases:
    """`calls` has 1 for positive, -1 for negative and 0 for none. Without it, a case counts as its likeliest class."""
    columns = np.arange(scores.shape[1]) if positive is None else np.array([positive])
    if calls is None:
        calls = np.where(scores.argmax(axis=1)[:, None] == columns, 1, -1) * np.isfinite(scores[:, columns])
    calls = calls.reshape(len(label), -1)
    return Cases(label[:, None] == columns, scores[:, columns], calls > 0, calls < 0, patient)


def by_patient(
    label: Integers, scores: Floats, patient: Integers, sought: int | None
) -> tuple[Integers, Floats, Integers]:
    """Return the labels, scores and codes of the patients.

    If a class is `sought`, a patient has it if any slide does, and scores as the highest slide. Otherwise a patient
    scores the mean of the slides, and one with two diagnoses is a case of each.
    """
    if sought is None:
        means = pd.DataFrame(scores).groupby([patient, label]).mean()
        return means.index.get_level_values(1).to_numpy(), means.to_numpy(), means.index.get_level_values(0).to_numpy()
    keys = (np.nan_to_num(scores[:, sought], nan=-1), 1 * (label == sought))
    highest, surest = (pd.Series(key).groupby(patient).idxmax() for key in keys)
    return label[surest], scores[highest], patient[highest]


def figures_of(cases: Cases) -> Figures:
    random, rounds = np.random.default_rng(0), []
    for start in range(0, DRAWS, DRAWS_AT_ONCE):  # Only the first round keeps the row of the cases as they are.
        rounds.append(_weighted(cases, patient_weights(cases.patient, DRAWS_AT_ONCE, random)[bool(start) :]))
    among = {"sensitivity": cases.truth.any(axis=1), "specificity": (~cases.truth).any(axis=1)}
    patients = {name: len(np.unique(cases.patient[rows])) for name, rows in among.items()}
    if rounds[0]["auc"][0] in (0, 1):
        patients["auc"] = min(patients.values())
    found = {name: _estimate(np.concatenate([each[name] for each in rounds]), patients.get(name)) for name in rounds[0]}
    return Figures(count=int(cases.is_scored.sum()), **found)


def stated(cases: Cases) -> tuple[Floats, Mask]:
    """Return each case's probability of the judged class, or of its top class, and whether it is of that class."""
    at = np.arange(len(cases.scores)), cases.scores.argmax(axis=1)
    return cases.scores[at], cases.truth[at]


def _weighted(cases: Cases, weights: Floats) -> dict[str, Floats]:
    def share(hits: Mask, among: Mask) -> Floats:
        return mean_defined(list(ratio(weights @ (hits & among), weights @ among).T), len(weights))

    found = {"sensitivity": share(cases.called, cases.truth), "specificity": share(cases.cleared, ~cases.truth)}
    if not cases.is_scored.any():
        return found | dict.fromkeys(("auc", "calibration_error", "brier"), np.full(len(weights), np.nan))
    scored, own = cases.subset(cases.is_scored), weights[:, cases.is_scored]
    aucs = [weighted_aucs(truth, scores, own) for truth, scores in zip(scored.truth.T, scored.scores.T, strict=True)]
    return found | {
        "auc": mean_defined(aucs, len(own)),
        "calibration_error": calibration_errors(*stated(scored), own),
        "brier": ratio(own @ np.square(scored.scores - scored.truth).sum(axis=1), own.sum(axis=1)),
    }


def _estimate(draws: Floats, patients: int | None) -> Estimate | None:
    """A proportion's interval is at least Wilson's for its `patients`, since resampling invents no miss."""
    if not np.isfinite(value := draws[0]):
        return None
    low, high = np.nanquantile(draws, [0.025, 0.975])
    if patients:
        wilson = binomtest(round(value * patients), patients).proportion_ci(method="wilson")
        low, high = min(low, wilson.low), max(high, wilson.high)
    return Estimate(value=round(value, 6), interval=(round(low, 4), round(high, 4)))
