import numpy as np
import pandas as pd
import pytest

from siteblind.errors import CohortError
from siteblind.model.card import Pooling
from siteblind.model.pooling import TileScores, pool, slide_distance
from siteblind_training.cohort.rows import Rows
from siteblind_training.heads.familiarity import fit_familiarity
from siteblind_training.heads.operating_point import fit_threshold
from siteblind_training.heads.pooling import fit_pooling, fit_search
from siteblind_training.heads.slide_head import Question, tissue_range
from tests.support.cohorts import feature_cohort


def test_pooling_finds_a_small_focus_that_the_mean_would_miss():
    random = np.random.default_rng(0)
    rows = Rows.of(*feature_cohort(patients=30, tiles=30, width=1))
    positive = random.uniform(0.05, 0.45, rows.patients)[rows.slide] + random.uniform(0, 0.05, len(rows))
    positive[(rows.label == 1) & (np.arange(len(rows)) % 30 < 3)] = 0.95
    tiles = np.c_[1 - positive, positive]
    pooling = fit_pooling(rows, TileScores(tiles)).pooling
    slides = np.stack([pool(TileScores(slide), pooling) for slide in tiles.reshape(-1, 30, 2)])
    assert pooling.statistic == "top_tenth"
    assert np.mean(slides.argmax(axis=1) == rows.label[::30]) > 0.95


def test_pooling_tempers_scores_that_mean_nothing():
    rows = Rows.of(*feature_cohort(patients=40, tiles=1, width=1))
    tiles = np.random.default_rng(0).permuted(np.tile([0.99, 0.01], (len(rows), 1)), axis=1)
    assert pool(TileScores(tiles[:1]), Pooling(statistic="mean_probability", scale=1, bias=[0, 0])).max() > 0.98
    assert pool(TileScores(tiles[:1]), fit_pooling(rows, TileScores(tiles)).pooling).max() < 0.65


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


@pytest.mark.parametrize(
    ("sensitivity", "patients", "rank"), [(0.95, 59, 1), (0.9, 45, 1), (0.9, 46, 2), (0.9, 200, 13)]
)
def test_the_sensitivity_that_was_asked_for_holds_in_19_cohorts_of_20(sensitivity, patients, rank):
    cohorts = np.random.default_rng(0).random((600, patients))  # A threshold t then has the sensitivity 1 - t.
    thresholds = np.array([fit_threshold(scores, np.arange(patients), sensitivity) for scores in cohorts])
    assert np.array_equal(thresholds, np.sort(cohorts)[:, rank - 1])
    assert np.mean(1 - thresholds >= sensitivity) > 0.93


def test_one_patients_many_slides_count_once_in_the_threshold():
    scores, patient = np.r_[np.zeros(50), np.linspace(0.5, 1, 49)], np.r_[np.zeros(50), 1:50]
    assert fit_threshold(scores, patient, 0.9) == 0.5
    with pytest.raises(CohortError, match=r"takes 59 held-out patients.* there are 50.* at most 0\.94"):
        fit_threshold(scores, patient, 0.95)


@pytest.mark.parametrize(
    ("counts", "expected"), [(range(40, 140), (12, 556)), ([500] * 50 + [400] * 50, (100, None)), ([1] * 9, (1, None))]
)
def test_the_range_of_tissue_is_open_above_if_the_slides_were_sampled(counts, expected):
    slide = np.repeat(np.arange(len(counts)), counts).astype(str)
    rows = Rows.of(pd.DataFrame({"slide": slide, "patient": slide, "site": "a", "label": "b"}), np.empty((0, 1)))
    found = tissue_range(rows, Question(by_tile=False, positive=0, sensitivity=None))
    assert (found.fewest, found.most) == expected


@pytest.mark.parametrize("is_placed", [True, False])
def test_tile_labels_answer_whether_a_slide_holds_any(is_placed):
    random, rows = np.random.default_rng(0), Rows.of(*feature_cohort(patients=10, tiles=30, width=1))

    def scores(is_positive):
        own = 1 / (1 + np.exp(-random.normal(np.where(is_positive, 3, -3), 1.2)))
        return np.c_[1 - own, own]

    pooling = fit_search(rows, scores(rows.label == 1), 1, is_placed, seed=0).pooling
    places = 2 * np.indices((20, 25)).reshape(2, -1).T
    clean, small, whole = (
        pool(TileScores(scores((places < side).all(axis=1)), places=places), pooling, 1)[1] for side in (0, 10, 50)
    )
    assert (clean < 0.1, small > 0.9, whole > 0.9) == (True, True, True)
