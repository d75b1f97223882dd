"""`SiteBlind`, and `validate`, which stands on it."""

import json
import runpy

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.calibration import calibration_curve
from sklearn.exceptions import NotFittedError

from siteblind import SiteblindError
from siteblind_training import SiteBlind, open_features
from siteblind_training.cohort.fingerprints import fingerprints, were_trained_on
from siteblind_training.validation.statistics import by_patient, cases_of, figures_of
from tests.support.cohorts import feature_cohort, focus_cohort, save_cohort
from tests.support.programs import ROOT, run

COHORT, FEATURES = focus_cohort()
IS_NEW = pd.factorize(COHORT.patient)[0] % 8 < 3


def ids(rows):
    return {name: COHORT[name][rows] for name in ("site", "slide", "patient")}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("focus")
    cohort = COHORT.rename(columns={"label": "Final Diagnosis"}).assign(label="unused")
    arguments = [*save_cohort(folder, cohort[~IS_NEW], FEATURES[~IS_NEW]), "--out", folder / "model", "--steps", 5]
    said = run("train", *arguments, "--label", "final diagnosis", "--positive", "Tumour", "--sensitivity", 0.85).stderr
    assert "The model pools by attention" in said
    assert "With 95% confidence, that gives a sensitivity of at least 0.85" in said
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return SiteBlind.load(folder / "model")


def test_attention_finds_two_odd_tiles_in_sixty(model):
    slides = model.predict_slides(FEATURES[IS_NEW], slide=COHORT.slide[IS_NEW], site=COHORT.site[IS_NEW])
    is_tumour = COHORT.groupby("slide").label.first()[slides.index] == "tumour"
    assert metrics.roc_auc_score(is_tumour, slides.tumour) > 0.98
    called = slides[~slides.unfamiliar]
    assert list(called.call == "positive") == list(called.tumour >= model.card_.operating_point.threshold)


def test_the_model_folder_has_out_of_fold_scores_and_no_ids(folder, model):
    scores = pd.read_csv(folder / "model/out_of_fold.csv")
    assert list(pd.read_csv(folder / "cohort.csv")["Final Diagnosis"][scores.line - 2]) == list(scores.label)
    auc = metrics.roc_auc_score(scores.label == "tumour", scores.tumour)
    assert (len(scores), model.card_.held_out.slide_auc) == (50, pytest.approx(auc, abs=1e-4))
    assert not any(b"p0-0-3" in file.read_bytes() for file in (folder / "model").iterdir())


def test_validate_agrees_with_scikit_learn_at_one_new_hospital(folder, model, tmp_path):
    cohort = COHORT[IS_NEW].assign(site="<b>Elsewhere</b>")
    cohort["label"] = cohort.label.mask(cohort.slide.str.endswith("8.svs"), "tumour")
    cohort["label"] = cohort.label.mask(cohort.slide == cohort.slide.iloc[0], "NA").str.upper()
    run(
        "validate",
        *save_cohort(tmp_path, cohort, FEATURES[IS_NEW]),
        "--model",
        folder / "model",
        "--out",
        tmp_path / "v",
    )
    slides, report = pd.read_csv(tmp_path / "v/slides.csv"), json.loads((tmp_path / "v/report.json").read_text())
    assert list(slides.columns[:6]) == ["slide", "patient", "site", "label", "benign", "tumour"]
    assert (len(slides), report["left_out"]) == (30, {"no label": 1})
    slides, figures = slides.dropna(subset="label"), report["overall"]["slides"]
    truth, called, cleared = slides.label == "tumour", slides.call == "positive", slides.call == "negative"
    expected = {
        "auc": metrics.roc_auc_score(truth, slides.tumour),
        "sensitivity": metrics.recall_score(truth, called),
        "specificity": metrics.recall_score(~truth, cleared),
        "brier": metrics.brier_score_loss(truth, slides.tumour),
    }
    assert {name: figures[name]["value"] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert (
        {each["slide"] for each in report["worst_errors"]}
        == set(slides.slide[np.where(truth, cleared, called)])
        != set()
    )
    assert report["hospitals"]["<b>Elsewhere</b>"]["profile"] is None
    assert "<b>Elsewhere" not in (tmp_path / "v/report.html").read_text()


def test_figures_of_several_classes_agree_with_scikit_learn_and_intervals_count_patients():
    random = np.random.default_rng(0)
    label, scores = random.integers(3, size=90), random.dirichlet(np.ones(3), 90)
    scores = (scores + 0.3 * np.eye(3)[label]) / 1.3
    once, tenfold = (
        figures_of(cases_of(label[rows], scores[rows], rows, None, None))
        for rows in (np.r_[:90], np.r_[:90].repeat(10))
    )
    assert once.auc.value == pytest.approx(metrics.roc_auc_score(label, scores, multi_class="ovr"), abs=1e-6)
    assert once.sensitivity.value == pytest.approx(metrics.balanced_accuracy_score(label, scores.argmax(1)), abs=1e-6)
    assert once.brier.value == pytest.approx(metrics.brier_score_loss(label, scores), abs=1e-6)
    assert tenfold.auc.interval == once.auc.interval
    true, stated = calibration_curve(label == 0, scores[:, 0], n_bins=10, strategy="uniform")
    counts = np.unique(np.ceil(10 * scores[:, 0]), return_counts=True)[1]
    error = figures_of(cases_of(label, scores, np.r_[:90], 0, None)).calibration_error
    assert error.value == pytest.approx(np.average(abs(true - stated), weights=counts), abs=1e-6)


def test_a_patient_is_positive_if_any_slide_is():
    label, scores = np.array([0, 1, 0]), np.array([[0.3, 0.7], [0.6, 0.4], [0.9, 0.1]])
    labels, highest, _ = by_patient(label, scores, np.array([0, 0, 1]), sought=1)
    assert (list(labels), list(highest[:, 1])) == ([1, 0], [0.7, 0.1])


def test_validate_counts_what_the_clinic_would_be_told(folder, tmp_path):
    cohort, features = COHORT[IS_NEW], FEATURES[IS_NEW].copy()
    odd = cohort.slide.isin(cohort.slide[cohort.label == "tumour"].unique()[:9])
    features[odd, -6:] += 4
    said = run(
        "validate", *save_cohort(tmp_path, cohort, features), "--model", folder / "model", "--out", tmp_path
    ).stderr
    overall = json.loads((tmp_path / "report.json").read_text())["overall"]
    calls = overall["calls"]["positive"]
    assert (sum(calls.values()), calls["no_call"] >= 9) == (10, True)
    assert overall["slides"]["sensitivity"]["value"] == calls["positive"] / 10
    assert f"Of 10 positive slides, {calls['positive']} are called positive" in said
    assert "no call, as it is unlike the model's training data" in said


def test_validate_finds_the_site_under_another_name_or_refuses(model, tmp_path):
    def profiles(column):
        table, _, matrix = save_cohort(tmp_path, COHORT[IS_NEW].rename(columns={"site": column}), FEATURES[IS_NEW])
        with open_features(table, matrix, for_training=False) as features:
            return set(model.validate(features).slides.profile)

    assert profiles("Hospital") == {"hospital 0", "hospital 1"}
    with pytest.raises(SiteblindError, match="has hospitals in the column origin"):
        profiles("origin")


@pytest.mark.parametrize("disguise", ["none", "case", "no patients", "all ids", "other features"])
def test_a_training_patient_is_refused_as_external(model, disguise):
    rows = IS_NEW | (COHORT.patient == "p1-0-3")
    given = ids(rows) | {
        "case": {"patient": COHORT.patient[rows].str.upper()},
        "no patients": {"patient": None},
        "all ids": {"patient": None, "slide": "x" + COHORT.slide[rows]},
    }.get(disguise, {})
    with pytest.raises(SiteblindError, match="trained on 1 of these patients") as refusal:
        model.validate(FEATURES[rows] + 0.01 * (disguise not in ("none", "all ids")), COHORT.label[rows], **given)
    assert "0-3" not in str(refusal.value)


@pytest.mark.parametrize(("trained", "given"), [("007", "7"), ("7", "7.0"), ("7.0", "0007")])
def test_a_training_patient_is_known_after_a_spreadsheet_has_changed_the_id(trained, given):
    stored = fingerprints(pd.DataFrame({"patient": [trained], "slide": "a"}), FEATURES[:1], b"graph")
    assert list(were_trained_on(stored, pd.DataFrame({"patient": [given, "70"], "slide": ["b", "c"]}), None)) == [
        True,
        False,
    ]


def test_it_behaves_as_an_estimator_on_data_frames(tmp_path):
    cohort, features = feature_cohort(patients=6, tiles=4)
    frame, labels = pd.DataFrame(features, index=cohort.index + 7), np.where(cohort.label == "class 0", 10, 2)
    fresh = clone(SiteBlind(steps=5, width=8, positive=10))
    with pytest.raises(NotFittedError):
        fresh.transform(frame)
    embeddings = fresh.fit_transform(frame, labels, site=cohort.site, patient=cohort.patient)
    assert (list(embeddings.index), embeddings.shape[1], list(fresh.classes_)) == (list(frame.index), 8, [2, 10])
    assert fresh.score(features, labels) > 0.8
    assert metrics.roc_auc_score(labels, fresh.predict_proba(features, site=cohort.site)[:, 1]) > 0.9
    fresh.save(tmp_path)
    assert np.array_equal(SiteBlind.load(tmp_path).transform(features, site=list(cohort.site)), embeddings)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda model: model.transform("features.npy"), TypeError, "not a path"),
        (lambda model: model.transform(COHORT), TypeError, "must all be numbers"),
        (lambda model: model.transform(FEATURES[0]), ValueError, "rows by columns"),
        (lambda model: model.transform(FEATURES[:, :3]), SiteblindError, "X has 3 features"),
        (lambda model: model.transform(FEATURES * np.nan), SiteblindError, "not finite"),
        (lambda model: model.transform(FEATURES, site=["a"]), ValueError, "a value for each"),
        (lambda model: model.transform(FEATURES, site="Nowhere"), SiteblindError, "no profile"),
        (lambda model: model.validate(FEATURES, "other", **ids(slice(None))), SiteblindError, "none of the model's"),
        (lambda _: SiteBlind().audit(FEATURES), TypeError, "hospital"),
        (lambda _: SiteBlind(width=768).fit(FEATURES, **ids(slice(None))), SiteblindError, "at most 24 columns"),
        (
            lambda _: SiteBlind(positive="x").fit(FEATURES, COHORT.label, **ids(slice(None))),
            SiteblindError,
            "one of the labels",
        ),
        (
            lambda _: SiteBlind(sensitivity=95).fit(FEATURES, COHORT.label, **ids(slice(None))),
            SiteblindError,
            "such as 0.95",
        ),
    ],
)
def test_a_wrong_argument_gets_a_clear_error(model, call, error, words):
    with pytest.raises(error, match=words):
        call(model)


def test_the_example_goes_from_features_to_a_validated_model(tmp_path, capsys):
    table, _, matrix = save_cohort(tmp_path, *feature_cohort(patients=10, tiles=3))
    runpy.run_path(ROOT / "examples/validate_features.py")["main"](table, matrix, "class 1", tmp_path)
    report = json.loads((tmp_path / "validation/report.json").read_text())
    assert (report["hospitals"]["hospital 2"]["profile"], report["overall"]["slides"]["count"]) == ("hospital 2", 10)
    assert report["overall"]["slides"]["auc"]["value"] > 0.9
