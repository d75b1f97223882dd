import numpy as np
import pytest

from siteblind.model.card import Pooling
from siteblind.model.pooling import pool, slide_distance
from siteblind_training.cohort.rows import Rows
from siteblind_training.heads.familiarity import fit_familiarity
from siteblind_training.heads.pooling import fit_pooling
from tests.support.cohorts import feature_cohort


def test_pooling_finds_a_small_focus_that_the_mean_would_miss():
    random = np.random.default_rng(0)
    rows = Rows.of(*feature_cohort(patients=30, tiles=30, width=1))
    positive = random.uniform(0.05, 0.45, rows.patients)[rows.slide] + random.uniform(0, 0.05, len(rows))
    positive[(rows.label == 1) & (np.arange(len(rows)) % 30 < 3)] = 0.95
    tiles = np.c_[1 - positive, positive]
    pooling = fit_pooling(rows, tiles)
    slides = np.stack([pool(slide, pooling) for slide in tiles.reshape(-1, 30, 2)])
    assert pooling.statistic == "top_tenth"
    assert np.mean(slides.argmax(axis=1) == rows.label[::30]) > 0.95


def test_pooling_tempers_scores_that_mean_nothing():
    rows = Rows.of(*feature_cohort(patients=40, tiles=1, width=1))
    tiles = np.random.default_rng(0).permuted(np.tile([0.99, 0.01], (len(rows), 1)), axis=1)
    assert pool(tiles[:1], Pooling(statistic="mean_probability", scale=1, bias=[0, 0])).max() > 0.98
    assert pool(tiles[:1], fit_pooling(rows, tiles)).max() < 0.65


def test_new_patients_are_flagged_at_the_stated_rate_and_another_stain_always():
    rows = Rows.of(*feature_cohort(patients=120, tiles=4))
    new = rows.folds(2, seed=0)[0]
    distance, familiarity = fit_familiarity(rows.subset(~new), seed=0)

    def flagged(features):
        return np.mean(
            [slide_distance(slide) > familiarity.threshold for slide in distance(features).view(-1, 4).numpy()]
        )

    assert flagged(rows.subset(new).features()) == pytest.approx(familiarity.false_alarm_rate, abs=0.035)
    assert flagged(rows.subset(new).features() + 2) == 1
