"""Training without labels, hospitals that join, and features that the user already has."""

import subprocess
import sys

import h5py
import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score

from siteblind.errors import CohortError, OutputError
from siteblind.model.shift import Shift, Signature, baseline
from siteblind_training import SiteBlind, debias, open_features
from siteblind_training.adaptor.sites import fit_sites
from siteblind_training.cohort.rows import Rows
from siteblind_training.fitting import Part, fit_model
from siteblind_training.model_folder import read_card
from tests.support.cohorts import QUICK, feature_cohort, graph_output, save_cohort
from tests.support.programs import run

COHORT, FEATURES = feature_cohort(sites=5, patients=24, tiles=10, width=64)
IS_LATE, IS_FIRST = (COHORT.site == "hospital 4").to_numpy(), (COHORT.label == "class 0").to_numpy()
IS_REFERENCE = IS_LATE & COHORT.patient.str.match(r".*[02468]$").to_numpy()
IS_NEW = IS_LATE & ~IS_REFERENCE


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Four hospitals, with a third of the labels missing."""
    folder = tmp_path_factory.mktemp("model")
    cohort = COHORT.assign(label=COHORT.label.mask(COHORT.patient.str.match(r".*[147]$"), "[Not Available]"))
    run("train", *save_cohort(folder, cohort[~IS_LATE], FEATURES[~IS_LATE]), "--out", folder / "model", "--steps", 30)
    return folder / "model"


def adapted(model, folder, rows=IS_REFERENCE):
    table, _, features = save_cohort(folder, COHORT[rows].drop(columns="label"), FEATURES[rows])
    with open_features(table, features) as opened:
        SiteBlind.load(model).adapt(opened).save(folder / "joined")
    return folder / "joined"


def auc(embeddings, truth, rows):
    folds = GroupKFold(3, shuffle=True, random_state=0)
    return cross_val_score(
        LogisticRegression(), embeddings, truth, groups=COHORT.patient[rows], cv=folds, scoring="roc_auc"
    ).mean()


def test_a_hospital_that_joins_becomes_like_the_others_whose_results_do_not_change(model, tmp_path):
    joined, sites = adapted(model, tmp_path), COHORT.site.str[-1].astype(int).to_numpy() + 1
    for output in ("embedding", "probabilities", "distance"):
        for numbers in (0, sites[~IS_LATE]):
            assert np.array_equal(
                *(graph_output(each, output)(FEATURES[~IS_LATE], numbers) for each in (model, joined))
            )
    rows = IS_NEW | (sites == 1)
    embeddings = graph_output(joined, "embedding")(FEATURES[rows], sites[rows])
    assert auc(FEATURES[rows], IS_LATE[rows], rows) > 0.99
    assert auc(embeddings, IS_LATE[rows], rows) < 0.7
    assert auc(embeddings, IS_FIRST[rows], rows) > 0.95
    card, distance = read_card(joined), graph_output(joined, "distance")
    assert np.median(distance(FEATURES[IS_NEW], 5)) < card.familiarity.threshold < np.median(distance(FEATURES[IS_NEW]))
    assert (card.classes, card.identity.id != read_card(model).identity.id) == (["class 0", "class 1"], True)
    assert Image.open(joined / "adapt.png").width > 500


@pytest.mark.parametrize("only", [IS_FIRST, ~IS_FIRST])
def test_references_of_one_class_do_not_erase_the_disease(model, tmp_path, only):
    classify = graph_output(adapted(model, tmp_path, IS_REFERENCE & only), "probabilities")
    without, with_profile = (
        np.mean((classify(FEATURES[IS_NEW], site)[:, 0] > 0.5) == IS_FIRST[IS_NEW]) for site in (0, 5)
    )
    assert with_profile >= without - 0.03


def test_a_shift_is_noticed_until_the_hospital_has_joined(model, tmp_path):
    card, signature = read_card(joined := adapted(model, tmp_path)), graph_output(joined, "signature")

    def is_noticed(site):
        slides = signature(FEATURES[IS_NEW], site).reshape(-1, 10, card.signature_width).mean(axis=1)
        return Shift.of("a", [Signature(slide, baseline(card, site)) for slide in slides]).is_noticed

    assert (is_noticed(0), is_noticed(5)) == (True, False)


def test_too_few_slides_and_a_change_in_place_are_refused(model, tmp_path):
    with pytest.raises(CohortError, match="2 patients, too few"):
        adapted(model, tmp_path, COHORT.patient.isin(["p4-0-0", "p4-1-0"]))
    arguments = save_cohort(tmp_path, COHORT[IS_LATE], FEATURES[IS_LATE])
    assert "never changes" in run("adapt", *arguments, "--model", model, "--out", model, check=False).stderr


def test_eight_slides_that_name_no_patient_are_not_eight_patients(model):
    trained, rows = SiteBlind.load(model), (COHORT.patient == "p4-0-0").to_numpy()
    with pytest.raises(CohortError, match="name no patient"):
        trained.adapt(FEATURES[rows], site="new", slide=np.arange(10) % 8)
    eight = COHORT.patient.str.match("p4-0-[0-7]$").to_numpy()
    ids = dict.fromkeys(("slide", "patient"), COHORT.patient[eight])
    assert trained.adapt(FEATURES[eight], site="new", **ids).card_.profiles[-1].patients == 8


def test_embeddings_carry_no_training_labels():
    cohort, features = feature_cohort(sites=3, classes=1, patients=100, tiles=2, width=64)
    flips = np.random.default_rng(0).integers(2, size=300).repeat(2)
    rows = Rows.of(cohort.assign(label=flips.astype(str)), features)
    # The general path is mapped into the space of the profiles, and only that map may depend on the labels.
    told, untold = (fit_model(each, QUICK, Part.GENERAL_PATH).embed(each) for each in (rows, rows.unlabelled()))
    np.testing.assert_allclose(untold @ np.linalg.lstsq(untold, told, rcond=1e-5)[0], told, atol=1e-3)
    for embeddings in (told, fit_sites(rows, 48, 0).embed(rows)):
        scores = cross_val_score(
            LogisticRegression(alpha=0.01), embeddings, flips, groups=rows.patient, cv=GroupKFold(5), scoring="roc_auc"
        )
        assert scores.mean() < 0.58


def test_a_matrix_is_debiased_row_for_row_without_torch(model, tmp_path):
    cohort = COHORT[~IS_LATE].assign(site=lambda rows: rows.site.replace("hospital 0", "").str.upper())
    arguments = save_cohort(tmp_path, cohort.assign(feature_row=range(len(cohort)))[::-1], FEATURES[~IS_LATE])
    code = "import sys; sys.modules['torch'] = None; from siteblind.cli.app import main; main()"
    subprocess.run(
        [sys.executable, "-c", code, "debias", *arguments, "--model", model, "--out", tmp_path / "z.npy"], check=True
    )
    session, sites = onnxruntime.InferenceSession(model / "adaptor.onnx"), np.repeat([0, 2, 3, 4], 480)[:, None]
    expected = session.run(["embedding"], {"features": FEATURES[~IS_LATE], "site": sites.astype(np.int32)})[0]
    np.testing.assert_allclose(np.load(tmp_path / "z.npy"), expected, atol=1e-5)
    np.testing.assert_allclose(session.run(["embedding"], {"features": FEATURES[:480]})[0], expected[:480], atol=1e-5)


def test_a_site_that_the_model_lacks_is_refused_with_its_line(model, tmp_path):
    table, _, features = save_cohort(tmp_path, COHORT, FEATURES)
    with pytest.raises(CohortError, match=r"line 1922: .* no profile of hospital 4 .*adapt"):
        debias.debias_features(table, features, model, tmp_path / "z.npy")


def test_a_stopped_run_goes_on_where_it_was(model, tmp_path, monkeypatch):
    monkeypatch.setattr(debias, "CHUNK_ROWS", 500)
    table, _, features = save_cohort(tmp_path, COHORT[~IS_LATE], FEATURES[~IS_LATE])
    debias.debias_features(table, features, model, tmp_path / "whole.npy")
    with pytest.raises(ZeroDivisionError):
        debias.debias_features(table, features, model, tmp_path / "z.npy", lambda done, _: 1 / (done - 1000))
    steps = []
    debias.debias_features(table, features, model, tmp_path / "z.npy", lambda done, _: steps.append(done))
    assert (steps, (tmp_path / "z.npy").read_bytes()) == ([1500, 1920], (tmp_path / "whole.npy").read_bytes())


def test_a_folder_keeps_its_layout_coordinates_and_attributes(model, tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    for folder in ("h5_files", "pt_files"):
        (source / folder).mkdir(parents=True)
    torch.save(torch.from_numpy(FEATURES[:10]), source / "pt_files/clam.pt")
    for name, dataset, values in (
        ("h5_files/clam", "features", FEATURES[:10]),
        ("stamp", "feats", FEATURES[None, :10].astype("f2")),
    ):
        with h5py.File(source / f"{name}.h5", "w") as file:
            file.attrs["unit"] = "um"
            file.create_dataset(dataset, data=values).attrs["encoder"] = "uni"
            file.create_dataset("coords", data=np.arange(20).reshape(10, 2)).attrs["patch_size"] = 256
    (tmp_path / "cohort.csv").write_text("slide_id,site\nclam,hospital 0\nstamp,hospital 0\n")
    debias.debias_features(tmp_path / "cohort.csv", source, model, out)
    expected = graph_output(model, "embedding")(FEATURES[:10], 1)
    with h5py.File(out / "h5_files/clam.h5") as clam, h5py.File(out / "stamp.h5") as stamp:
        for found in (clam["features"][:], stamp["feats"][0], torch.load(out / "pt_files/clam.pt").numpy()):
            np.testing.assert_allclose(found, expected, atol=2e-3)
        assert (stamp.attrs["unit"], stamp.attrs["siteblind_profile"], stamp["feats"].attrs["encoder"]) == (
            "um",
            "hospital 0",
            "uni+model",
        )
        assert (clam["coords"][9].tolist(), clam["coords"].attrs["patch_size"]) == ([18, 19], 256)
    before = (out / "stamp.h5").stat().st_ino
    (out / "h5_files/clam.h5").unlink()
    debias.debias_features(tmp_path / "cohort.csv", source, model, out)
    assert ((out / "stamp.h5").stat().st_ino, (out / "h5_files/clam.h5").exists()) == (before, True)


def test_files_of_the_user_are_never_replaced_and_an_empty_one_stays_empty(model, tmp_path):
    for name, values in {"h5_files/a": FEATURES[:3], "h5_files/b": np.empty(0), "mine/a": FEATURES[:1]}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["features"] = values
    (tmp_path / "pt_files").mkdir()
    (tmp_path / "pt_files/a.pt").touch()
    (table := tmp_path / "cohort.csv").write_text("slide\na\nb\n")
    with pytest.raises(OutputError, match="would be lost"):
        debias.debias_features(table, tmp_path / "h5_files", model, tmp_path / "mine")
    debias.debias_features(table, tmp_path / "h5_files", model, tmp_path / "out")
    with h5py.File(tmp_path / "out/b.h5") as empty, h5py.File(tmp_path / "mine/a.h5") as mine:
        assert (empty["features"].shape, mine["features"].shape) == ((0, 48), (1, 64))
