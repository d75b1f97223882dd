"""Our method, and what `train` adds to any method."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from siteblind.card import Pooling
from siteblind.errors import CohortError
from siteblind.pooling import pool, slide_distance
from siteblind_training.adaptor.blind import fit_blind
from siteblind_training.adaptor.calibration import fit_pooling
from siteblind_training.adaptor.data import Rows
from siteblind_training.adaptor.familiarity import fit_familiarity
from siteblind_training.audit.metrics import macro_auc
from siteblind_training.confounding import require_separable
from siteblind_training.model_folder import read_card
from tests.support import QUICK, feature_cohort, run, save_cohort


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Three classes, of which the first hospital has few of the first."""
    folder = tmp_path_factory.mktemp("trained")
    cohort, features = feature_cohort(classes=3, patients=20, tiles=6)
    keep = ~cohort.patient.str.match(r"p0-0-(1\d|[6-9])$")
    arguments = save_cohort(folder, cohort[keep], features[keep])
    run("train", *arguments, "--out", folder / "model", "--steps", 400, "--width", 6)
    return read_card(folder / "model"), onnxruntime.InferenceSession(folder / "model/adaptor.onnx"), features


def test_the_hospital_goes_and_the_disease_stays_for_held_out_patients(trained):
    figures = trained[0].held_out
    assert figures.site_auc_raw > 0.99
    assert figures.site_auc < 0.7
    assert figures.disease_auc > 0.95


def test_the_graph_needs_only_features_and_its_probabilities_follow_from_the_embedding(trained):
    card, session, features = trained
    assert [tensor.name for tensor in session.get_inputs()] == ["features"]
    embedding, probabilities = session.run(["embedding", "probabilities"], {"features": features})
    assert (embedding.shape[1], card.embedding_width, card.labels) == (6, 6, "slide")
    design, log_odds = np.c_[embedding, np.ones(len(embedding))], np.log(probabilities[:, 1:] / probabilities[:, :1])
    np.testing.assert_allclose(design @ np.linalg.lstsq(design, log_odds, rcond=None)[0], log_odds, atol=0.01)


def test_a_seed_fixes_the_result():
    rows = Rows.of(*feature_cohort(patients=2, tiles=3))
    first, again, other = (fit_blind(rows, replace(QUICK, seed=seed)).apply(rows)[0] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.mark.parametrize("shape", [{"width": 3072}, {"width": 2}, {"classes": 9, "sites": 12, "tiles": 1}])
def test_any_shape_of_cohort_trains(shape):
    cohort, features = feature_cohort(**{"patients": 2, "tiles": 3, **shape})
    features[:, 0] = 7
    rows = Rows.of(cohort, features)
    embedding, probabilities = fit_blind(rows, QUICK).apply(rows)
    assert np.isfinite(embedding).all()
    assert macro_auc(rows.label, probabilities) > 0.5


def rows_with(counts):
    people = [(f"site {s}", f"class {c}") for (s, c), count in np.ndenumerate(counts) for _ in range(count)]
    cohort = pd.DataFrame(people, columns=["site", "label"]).assign(slide=range(len(people)))
    return Rows.of(cohort.assign(patient=cohort.slide), np.zeros((len(people), 1)))


@pytest.mark.parametrize("counts", [[[9, 0], [0, 9]], [[99, 1], [1, 99]], [[5, 5, 0], [5, 5, 0], [0, 0, 9]]])
def test_a_confounded_cohort_is_refused_with_its_table(counts):
    with pytest.raises(CohortError, match=r"cannot be told apart(.|\n)*class 0 +class 1.*\nsite 0 +\d+ +\d+"):
        require_separable(rows_with(counts))


@pytest.mark.parametrize("counts", [[[90, 10], [10, 90]], [[9, 9, 0], [0, 9, 9]], [[50, 2], [50, 0], [0, 1]]])
def test_an_uneven_cohort_is_accepted(counts):
    assert require_separable(rows_with(counts)) is None


@given(patients=st.integers(1, 5), count=st.integers(2, 5), limit=st.integers(1, 200), seed=st.integers(0, 9))
def test_folds_part_the_patients_and_thinning_spares_slides(patients, count, limit, seed):
    rows = Rows.of(*feature_cohort(patients=patients, tiles=4, width=1))
    folds = rows.folds(count, seed)
    assert (np.sum(folds, axis=0) == 1).all()
    assert sum(rows.subset(fold).patients for fold in folds) == rows.patients
    thinned = rows.thinned(limit, seed)
    assert (len(thinned), thinned.patients) == (min(limit, len(rows)), min(limit, rows.patients))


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
