"""Tests the profiles: the hospital at known, joined and new hospitals, and what is left for other tasks.

Large hospitals are dealt onto two sides, and their patients into two halves. Every figure is taken on the half that
no method saw. The second side is either trained on, joins from a few unlabelled patients, or is not named.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV

from siteblind.model.names import name_key
from siteblind.types import Floats, Integers, Mask
from siteblind_training.adaptor.blind import BlindSettings
from siteblind_training.audit.combat import ComBat
from siteblind_training.audit.findings import ProfileFindings, TaskFindings
from siteblind_training.audit.probes import guess_held_out_sites, linear_probe, mlp_probe
from siteblind_training.cohort.columns import KNOWN_COLUMNS, NAMES_PATIENT, ROW_COLUMN, ZERO_SHOT_COLUMN
from siteblind_training.cohort.rows import Rows
from siteblind_training.cohort.spelling import is_missing
from siteblind_training.figures import defined, macro_auc, mean_defined, weighted_aucs
from siteblind_training.fitting import Part, fit_model
from siteblind_training.profiles.prior import group_means

SETTINGS = {
    "raw": "Raw features",
    "combat": "ComBat",
    "known": "siteblind, hospital in training",
    "joined": "siteblind, hospital joined",
    "new": "siteblind, new and unnamed",
}
LARGE_PATIENTS, JOINING_PATIENTS, FEWEST_IN_A_CELL = 16, 20, 4
PROBED_SITES, MOST_TASKS, MOST_VALUES = 4, 20, 10
NO_TASKS = {*KNOWN_COLUMNS, NAMES_PATIENT, ROW_COLUMN, ZERO_SHOT_COLUMN, "mpp", "mask", "scene", "x", "y"} - {"label"}

HalfFindings = tuple[float, dict[str, tuple[float, float]]]
"""These are the hospital's AUC, and each task's transfer and shortcut AUCs."""


def find_tasks(cohort: pd.DataFrame) -> dict[str, Floats]:
    """Make a yes-or-no task of each column with a few values, one for each patient: its commonest against the rest."""
    tasks = {}
    for column in (name for name in cohort if name not in NO_TASKS):
        values = cohort[column].astype(str)
        values = values.map({each: name_key(each) for each in values.unique()}).mask(is_missing(values))
        if 2 <= values.nunique() <= MOST_VALUES and values.groupby(cohort.patient).nunique().max() == 1:
            tasks[column] = np.where(values.isna(), np.nan, values == values.mode()[0])
    return dict(list(tasks.items())[:MOST_TASKS])


def sides_of(rows: Rows) -> Integers:
    """Return each row's side, which is -1 for a small hospital."""
    sizes = np.bincount(rows.site[np.unique(rows.patient, return_index=True)[1]], minlength=len(rows.sites))
    large, side = np.argsort(-sizes, kind="stable")[: (sizes >= LARGE_PATIENTS).sum()], np.full(len(sizes), -1)
    side[large] = np.resize([0, 1, 1, 0], len(large))
    return side[rows.site]


def can_judge(rows: Rows) -> bool:
    """The hospital is named among those of the second side, so that side needs two."""
    return len(np.unique(rows.site[sides_of(rows) == 1])) >= 2


def judge_half(setting: str, rows: Rows, tasks: dict[str, Floats], half: int, settings: BlindSettings) -> HalfFindings:
    rows = rows.unlabelled()  # No method is told any task.
    side, turn = sides_of(rows), _turns(rows, settings.seed)
    held_out = (side >= 0) & (turn % 2 == half)
    late = (side == 1) & (setting in ("joined", "new"))
    embed = _fit(
        setting, rows.subset(~held_out & ~late), rows.subset(~held_out & late & (turn < 2 * JOINING_PATIENTS)), settings
    )
    rows, side, held_out = rows.subset(side >= 0), side[side >= 0], held_out[side >= 0]
    embeddings, probed = embed(rows), held_out & (side == 1)
    probed &= np.isin(rows.site, pd.Series(rows.site[probed]).value_counts().index[:PROBED_SITES])
    first = np.unique(rows.patient, return_index=True)[1]
    means = group_means(embeddings, rows.patient)
    found = {
        name: _task_aucs(means, truth[rows.position[first]], side[first], held_out[first])
        for name, truth in tasks.items()
    }
    return _hospital_auc(embeddings[probed], rows.subset(probed)), found


def summarise_halves(halves: list[HalfFindings]) -> ProfileFindings:
    def mean(values: list[float]) -> float | None:
        return defined(mean_defined([np.array([value]) for value in values], 1)[0])

    tasks = {
        name: TaskFindings(
            transfer=mean([each[name][0] for _, each in halves]), shortcut=mean([each[name][1] for _, each in halves])
        )
        for name in halves[0][1]
    }
    return ProfileFindings(hospital=mean([auc for auc, _ in halves]), tasks=tasks)


def _turns(rows: Rows, seed: int) -> Integers:
    """Number each hospital's patients at random."""
    site = pd.Series(rows.site).groupby(rows.patient).first().sample(frac=1, random_state=seed)
    return np.asarray(site.groupby(site).cumcount()[rows.patient])


def _fit(setting: str, trained: Rows, joining: Rows, settings: BlindSettings) -> Callable[[Rows], Floats]:
    if setting == "raw":
        return lambda rows: (rows.features() / trained.features().std(dim=0).clamp(min=1e-6)).numpy()
    if setting == "combat":
        combat = ComBat(trained.with_unknown_class())
        return lambda rows: combat.apply(rows) / trained.features().std(dim=0).clamp(min=1e-6).numpy()
    fitted = fit_model(trained, settings, Part.GENERAL_PATH if setting == "new" else Part.PROFILES)
    assert fitted.sites
    return fitted.embed if setting == "new" else fitted.sites.joined_by(joining).embed


def _hospital_auc(embeddings: Floats, rows: Rows) -> float:
    return max(
        macro_auc(rows.site, guess_held_out_sites(probe, embeddings, rows)) for probe in (linear_probe, mlp_probe)
    )


def _task_aucs(means: Floats, truth: Floats, side: Integers, held_out: Mask) -> tuple[float, float]:
    """For transfer, a classifier is trained on one side. For the shortcut, the side gives its answer away."""
    if min(((side == a) & (truth == b) & held_out).sum() for a, b in np.ndindex(2, 2)) < FEWEST_IN_A_CELL:
        return np.nan, np.nan
    known = np.isfinite(truth)
    transfer, shortcut = (
        _both_ways(means[known], truth[known], one[known], held_out[known]) for one in (side == 0, side == truth)
    )
    return transfer, shortcut


def _both_ways(means: Floats, truth: Floats, one: Mask, held_out: Mask) -> float:
    aucs = []
    for trained in (one, ~one):
        inputs, targets, tested = means[trained], truth[trained], ~trained & held_out
        weights = 0.5 / np.where(targets == 1, targets.mean(), 1 - targets.mean())
        penalties = len(targets) * (inputs.var(axis=0).sum() or 1) * np.logspace(-4, 0, 9)
        scores = means[tested] @ RidgeCV(penalties).fit(inputs, targets, sample_weight=weights).coef_
        aucs.append(weighted_aucs(truth[tested] == 1, scores, np.ones((1, len(scores))))[0])
    return float(np.mean(aucs))
