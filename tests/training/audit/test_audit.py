import json
from dataclasses import replace

import croma
import croma.downstream
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from siteblind_training import figures
from siteblind_training.audit import metrics
from siteblind_training.audit.compared_methods import run_method
from siteblind_training.audit.cross_validation import FOLDS, summarise
from siteblind_training.audit.experiments import Experiments
from siteblind_training.audit.findings import Figure
from siteblind_training.audit.leace import Leace
from siteblind_training.audit.probes import linear_probe
from siteblind_training.audit.transfer import confounded_training
from siteblind_training.audit.verdict import verdict
from siteblind_training.cohort.rows import Rows
from tests.support.cohorts import QUICK, feature_cohort, save_cohort
from tests.support.programs import run


@given(seed=st.integers(0, 1000))
def test_weighted_auc_is_scikit_learns(seed):
    random = np.random.default_rng(seed)
    positive, scores, weights = np.arange(40) < 15, random.integers(8, size=40) / 8, random.integers(1, 4, (2, 40))
    expected = [roc_auc_score(positive, scores, sample_weight=row) for row in weights]
    assert figures.weighted_aucs(positive, scores, weights) == pytest.approx(expected)


def test_the_robustness_index_is_cromas():
    cohort, features = feature_cohort(sites=2, patients=6, tiles=5)
    features += 4 * np.random.default_rng(0).normal(size=features.shape).astype(np.float32)
    rows = Rows.of(cohort, features)
    ours = metrics.robustness_indices(metrics.neighbour_counts(features, rows, 11), np.ones((1, len(rows))))[0]
    manifest = pd.DataFrame({"label": cohort.label, "centre": cohort.site, "group_id": cohort.patient})
    manifest = manifest.assign(sample_id=manifest.index.astype(str), image_path=manifest.index.astype(str))
    theirs = croma.RI.compute(features, manifest, confounder_column="centre", k_candidates=[11])
    assert 0.05 < ours < 0.95
    assert ours == pytest.approx(theirs.value)


def test_the_performance_drop_is_cromas():
    accuracies = np.random.default_rng(0).uniform(0.5, 1, (5, 10))
    assert metrics.performance_drop(accuracies) == pytest.approx(croma.downstream.apd(accuracies))


def test_case_mix_is_not_leakage():
    cohort, _ = feature_cohort(sites=2, patients=20, tiles=1)
    cohort = cohort[cohort.patient.str.match(r"p(0-0-|1-1-|...-[0-3]$)")]
    rows = Rows.of(cohort, np.zeros((len(cohort), 1)))
    from_class_alone = np.eye(2)[rows.label]
    assert figures.macro_auc(rows.site, from_class_alone) > 0.8
    assert metrics.site_aucs(rows, from_class_alone, np.ones((1, len(rows)))).tolist() == [0.5]


def test_calibration_error_is_the_gap_between_confidence_and_accuracy():
    assert figures.calibration_error(np.array([0, 0, 0, 1]), np.tile([0.95, 0.05], (4, 1))) == pytest.approx(0.2)


@pytest.mark.parametrize("method", ["combat", "leace", "named"])
def test_the_baselines_remove_a_linear_shift_and_keep_the_disease(method):
    rows = Rows.of(*feature_cohort(patients=60, tiles=2))
    fold = rows.folds(3, seed=0)[0]
    train, test = rows.subset(~fold), rows.subset(fold)
    outcome = run_method(method, train, test, QUICK)
    assert figures.macro_auc(test.site, linear_probe(outcome.seen, train.site, 3, outcome.unseen)) < 0.6
    assert figures.macro_auc(test.label, linear_probe(outcome.seen, train.label, 2, outcome.unseen)) > 0.95


@pytest.mark.parametrize("width", [24, 400])
def test_leace_gives_every_site_one_mean_and_changes_only_the_sites_directions(width):
    cohort, features = feature_cohort(patients=10, tiles=5, width=width)
    erased = Leace(features.astype(float), pd.get_dummies(cohort.site).to_numpy(float)).apply(features)
    means = pd.DataFrame(erased).groupby(cohort.site).mean()
    np.testing.assert_allclose(means, np.tile(features.mean(axis=0), (3, 1)), atol=1e-4)
    assert np.linalg.matrix_rank(erased - features, tol=1e-2) == 2


def test_confounded_training_hurts_raw_features_and_not_erased_ones():
    rows = Rows.of(*feature_cohort(sites=2, patients=30, tiles=4))
    raw, erased = (confounded_training(method, rows, QUICK) for method in ("raw", "leace"))
    assert raw.accuracy[-1] < 0.7 < 0.9 < erased.accuracy[-1]
    assert raw.drop < erased.drop


@pytest.mark.parametrize(
    ("leak", "disease", "words"),
    [
        (0.6, 0.9, "Little of.*is kept"),
        (0.75, 0.8, "not gone.*suffers.*a loss of 0.100.*named.*suffers"),
        (0.97, 0.9, "not removed"),
        (None, 1, "too few"),
    ],
)
def test_the_verdict_follows_the_figures(leak, disease, words):
    def figures(*means):
        return {n: Figure(mean=m, std=0) for n, m in zip(("site_mlp", "site_linear", "disease"), means, strict=True)}

    ours = figures(leak, leak and 0.5, disease)
    assert pd.Series([verdict(figures(1, 1, 0.9), ours, ours)]).str.contains(words).all()


def test_no_disease_signal_is_not_called_kept():
    figures = dict.fromkeys(("site_mlp", "site_linear", "disease"), Figure(mean=0.49, std=0))
    assert "signal is absent" in verdict(figures, figures, figures)


@pytest.mark.parametrize(("patients", "is_judged"), [(10, True), (4, False)])
def test_a_cohort_of_the_papers_size_gets_folds_that_can_judge_the_hospital(patients, is_judged):
    rows = Rows.of(*feature_cohort(sites=4, patients=patients, tiles=2))
    figures = summarise([Experiments("a", rows, QUICK, FOLDS).jobs()["fold", "leace", 0]()])
    assert (figures["site_linear"].mean is not None) == is_judged


def test_evaluate_writes_one_self_contained_report_for_several_feature_sets(tmp_path):
    cohort, features = feature_cohort(sites=2, patients=15, tiles=2)
    cohort.site = cohort.site.replace("hospital 0", "<b>$\\x$")
    np.save(tmp_path / "noise.npy", np.random.default_rng(0).normal(size=(len(cohort), 5)))
    arguments = save_cohort(tmp_path, cohort, features)
    run("evaluate", *arguments, tmp_path / "noise.npy", "--out", tmp_path / "audit", "--steps", 10, "--width", 4)
    real, noise = json.loads((tmp_path / "audit/report.json").read_text())["feature_sets"]
    assert list(real["methods"]) == ["raw", "combat", "leace", "paper", "blind", "named"]
    assert real["methods"]["raw"]["figures"]["site_linear"]["interval"][0] > 0.95
    low, high = noise["methods"]["raw"]["figures"]["disease"]["interval"]
    assert low < noise["methods"]["raw"]["figures"]["disease"]["mean"] < high < 0.8
    assert len(real["methods"]["blind"]["left_out"]) == 2
    page = (tmp_path / "audit/report.html").read_text()
    assert page.index(real["verdict"]) < page.index("<table")
    assert "<b>" not in page
    assert all(f"{real['methods']['blind']['confounded']['accuracy'][end]:.3f}" in page for end in (0, -1))
    assert page.count("src=") == page.count('src="data:') == 4


def test_the_disease_is_judged_on_the_embedding_and_not_on_a_head_that_bypasses_it():
    """The classes differ only between patients, where an embedding of one column does not look."""
    rows = Rows.of(*feature_cohort(patients=20, tiles=4))
    found = summarise([Experiments("a", rows, replace(QUICK, width=1), FOLDS).jobs()["fold", "blind", 1]()])
    assert found["disease"].mean < 0.8 < 0.95 < found["disease_head"].mean


def test_filtered_tiles_train_but_all_tiles_validate():
    cohort, features = feature_cohort(sites=2, patients=10, tiles=6)
    off_label = np.arange(len(cohort)) % 2 == 1
    features[off_label] = np.random.default_rng(0).permutation(features[off_label])
    rows = Rows.of(cohort.assign(zero_shot=np.where(off_label, "dropped", "kept")), features)
    figures = summarise([Experiments("a", rows, QUICK, 5).jobs()["fold", "leace", 0]()])
    assert figures["disease_probe_accuracy"].mean < 0.9 < figures["filtered_disease_probe_accuracy"].mean


def test_without_labels_evaluate_tests_the_profiles_on_the_users_other_columns(tmp_path):
    cohort, features = feature_cohort(sites=4, patients=16, tiles=3)
    arguments = save_cohort(tmp_path, cohort.rename(columns={"label": "grade"}), features)
    run("evaluate", *arguments, "--out", tmp_path / "audit", "--steps", 10)
    (found,) = json.loads((tmp_path / "audit/report.json").read_text())["feature_sets"]
    raw, joined = (found["profiles"][setting] for setting in ("raw", "joined"))
    assert joined["hospital"] < 0.8 < 0.99 < raw["hospital"]
    assert raw["tasks"]["grade"]["shortcut"] < 0.8 < 0.9 < joined["tasks"]["grade"]["shortcut"]
    assert "hospital joined" in (tmp_path / "audit/report.html").read_text()
    small = save_cohort(tmp_path, cohort[:60].assign(site=list("ab") * 30, label="", slide=range(60)), features[:60])
    assert "too small to judge" in run("evaluate", *small, "--out", tmp_path / "audit", check=False).stderr
