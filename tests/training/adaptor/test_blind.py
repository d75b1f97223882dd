"""Our method, and what `train` adds to any method."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from siteblind_training.audit.metrics import macro_auc
from siteblind_training.cohort.rows import Rows
from siteblind_training.fitting import Part, fit_model
from siteblind_training.heads.slide_head import _are_single_patches
from siteblind_training.model_folder import read_card
from tests.support.cohorts import QUICK, feature_cohort, save_cohort
from tests.support.programs import run


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Three classes, of which the first hospital has few of the first."""
    folder = tmp_path_factory.mktemp("trained")
    cohort, features = feature_cohort(classes=3, patients=20, tiles=6)
    keep = ~cohort.patient.str.match(r"p0-0-(1\d|[6-9])$")
    arguments = save_cohort(folder, cohort[keep], features[keep])
    run("train", *arguments, "--out", folder / "model", "--steps", 400, "--width", 6)
    return read_card(folder / "model"), onnxruntime.InferenceSession(folder / "model/adaptor.onnx"), features


def unnamed_outputs(train, test):
    found = fit_model(train, QUICK, Part.GENERAL_PATH | Part.TILE_SCORES).outputs(test, named=False)
    return found["embedding"], found["probabilities"]


def test_the_hospital_goes_and_the_disease_stays_for_held_out_patients(trained):
    figures = trained[0].held_out
    assert figures.site_auc_raw > 0.99
    assert figures.site_auc < 0.7
    assert figures.disease_auc > 0.95


def test_the_graph_needs_only_features(trained):
    card, session, features = trained
    assert [tensor.name for tensor in session.get_inputs()] == ["features"]
    embedding, probabilities = session.run(["embedding", "probabilities"], {"features": features})
    assert (embedding.shape[1], probabilities.shape[1], card.embedding_width, card.labels) == (6, 3, 6, "slide")
    names = {output.name for output in session.get_outputs()} - {"evidence"}
    assert names == {"embedding", "probabilities", "distance", "signature"}


def test_one_row_for_each_slide_is_not_taken_for_tile_labels():
    cohort = feature_cohort(tiles=1)[0]
    assert not _are_single_patches(cohort)
    assert not _are_single_patches(cohort.assign(path=cohort.slide))
    assert _are_single_patches(cohort.assign(path=cohort.slide + ".png"))


def test_a_seed_fixes_the_result():
    rows = Rows.of(*feature_cohort(patients=2, tiles=3))
    first, again, other = (
        fit_model(rows, replace(QUICK, seed=seed), Part.GENERAL_PATH).embed(rows) for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.mark.parametrize(
    ("shape", "least_auc"),
    [({"width": 3072}, 0.95), ({"width": 6}, 0.75), ({"classes": 9, "sites": 12, "tiles": 1}, 0.9)],
)
def test_any_shape_of_cohort_gives_a_model_that_holds_for_new_patients(shape, least_auc):
    cohort, features = feature_cohort(**{"patients": 8, "tiles": 3, **shape})
    features[:, 0] = 7
    rows = Rows.of(cohort, features)
    new = rows.folds(2, seed=0)[0]
    embedding, probabilities = unnamed_outputs(rows.subset(~new), rows.subset(new))
    assert np.isfinite(embedding).all()
    assert macro_auc(rows.label[new], probabilities) > least_auc


def test_features_narrower_than_the_embedding_still_train():
    rows = Rows.of(*feature_cohort(patients=2, tiles=3, width=2))
    embedding, probabilities = unnamed_outputs(rows, rows)
    assert (embedding.shape, np.isfinite(embedding).all()) == ((len(rows), 2), True)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
