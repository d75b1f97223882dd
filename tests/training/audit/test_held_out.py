"""No figure owes anything to the patients that it is taken on."""

from dataclasses import replace

import numpy as np
import pytest

from siteblind_training.audit.held_out import FOLDS, _score_fold
from siteblind_training.cohort.rows import Rows
from siteblind_training.figures import cross_validated_interval, macro_auc
from siteblind_training.fitting import Part, fit_model
from siteblind_training.heads import attention
from siteblind_training.heads.slide_head import Question
from tests.support.cohorts import QUICK, feature_cohort


def test_held_out_scores_do_not_depend_on_any_held_out_label_or_on_another_held_out_patient():
    rows = Rows.of(*feature_cohort(sites=2, patients=4, tiles=3))
    held_out, question = rows.folds(FOLDS, 0)[0], Question(by_tile=False, positive=1, sensitivity=None)
    moved = rows.source + 3 * (rows.patient == rows.patient[held_out][-1])[:, None]
    changed = replace(rows, label=np.where(held_out, 1 - rows.label, rows.label), source=moved)
    first, second = (_score_fold(each, held_out, QUICK, question, False).scores for each in (rows, changed))
    assert list(first) == ["disease_auc", "disease_auc_raw", "slide_auc"]
    for name, scores in first.items():
        others = scores.patient != scores.patient[-1]
        assert np.array_equal(scores.probabilities[others], second[name].probabilities[others])


def test_attention_learns_nothing_of_held_out_slides_from_labels_that_mean_nothing():
    cohort, features = feature_cohort(classes=1, patients=10, tiles=2, width=100)
    features += np.random.default_rng(0).normal(size=(30, 100)).repeat(2, axis=0)
    aucs = []
    for seed in range(8):
        rows = Rows.of(
            cohort.assign(label=np.random.default_rng(seed).permutation(list("ab") * 15).repeat(2)), features
        )
        sites = fit_model(rows, QUICK, Part.PROFILES).sites
        evidence = attention.fit_attention(rows, sites, attention.candidates(2, None)[0], seed)[1]
        aucs.append(macro_auc(rows.label, evidence - evidence.mean(axis=1, keepdims=True)))
    assert np.mean(aucs) < 0.58


def test_a_cross_validated_interval_is_wider_than_resampling_shows():
    assert cross_validated_interval(np.r_[0.5, np.linspace(0.4, 0.6, 1001)]) == pytest.approx(
        (0.3657, 0.6343), abs=2e-4
    )
