"""Features that were made in different ways are never taken together."""

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

from siteblind._util.files import short_digest
from siteblind.errors import CohortError, OutputError
from siteblind_training import SiteBlind, open_features
from siteblind_training.debias import debias_features
from tests.support.cohorts import feature_cohort, save_cohort

COHORT, SHIFTED = feature_cohort(sites=4, patients=12, tiles=6, width=96)
# As with a real encoder, the hospitals differ by little beside the mean that they share.
FEATURES = (SHIFTED - 0.7 * pd.DataFrame(SHIFTED).groupby(COHORT.site).transform("mean").to_numpy() + 3).astype("f4")
IS_NEW = (COHORT.site == "hospital 3").to_numpy()
ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(96, 96)))[0].astype("f4")
OTHERWISE = {
    "another extractor": lambda values: values @ ROTATION,
    "unit length": lambda values: values / np.linalg.norm(values, axis=1, keepdims=True),
    "standardised": lambda values: (values - values.mean(axis=0)) / values.std(axis=0),
}


def write_folder(folder, slides, attributes=lambda number: {"extractor": "uni-1a2b3c4d"}, place=lambda row: ""):
    rows = COHORT[COHORT.slide.isin(slides)].drop_duplicates("slide")
    for number, row in enumerate(rows.itertuples()):
        (parent := folder / "features" / place(row)).mkdir(parents=True, exist_ok=True)
        with h5py.File(parent / f"{row.patient}.h5", "w") as file:
            file["feats"] = FEATURES[COHORT.slide == row.slide]
            file.attrs.update(attributes(number))
    rows.drop(columns="label").to_csv(folder / "cohort.csv", index=False)
    return folder / "cohort.csv", folder / "features"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("belonging")
    with open_features(*write_folder(folder, COHORT.slide[~IS_NEW], place=lambda row: row.site)) as features:
        assert np.array_equal(features.values, FEATURES[~IS_NEW])
        SiteBlind(steps=2, name="first").fit(features).save(folder / "model")
    return folder / "model"


@pytest.mark.parametrize("way", OTHERWISE)
def test_a_model_takes_a_new_hospital_but_no_other_kind_of_features(model, way, tmp_path):
    trained, ids = SiteBlind.load(model), {"site": "new", "patient": COHORT.patient[IS_NEW]}
    assert trained.adapt(FEATURES[IS_NEW], **ids).transform(FEATURES[IS_NEW]).shape == (IS_NEW.sum(), 48)
    table, _, matrix = save_cohort(tmp_path, COHORT[IS_NEW].assign(site=""), other := OTHERWISE[way](FEATURES[IS_NEW]))
    uses = (
        lambda: trained.adapt(other, **ids),
        lambda: trained.transform(other),
        lambda: debias_features(table, matrix, model, tmp_path / "z.npy"),
    )
    for use in uses:
        with pytest.raises(CohortError, match="another extractor or normalisation"):
            use()
    assert {path.name for path in tmp_path.iterdir()} == {"cohort.csv", "features.npy"}


@pytest.mark.parametrize("way", ["another extractor", "unit length"])
def test_training_refuses_one_hospitals_features_of_another_kind(way):
    mixed = np.where(IS_NEW[:, None], OTHERWISE[way](FEATURES), FEATURES)
    with pytest.raises(CohortError, match="of hospital 3 seem to be from another extractor"):
        SiteBlind().fit(mixed, site=COHORT.site, patient=COHORT.patient)


@pytest.mark.parametrize(("name", "values"), [("extractor", ("uni", "virchow")), ("tile_size_um", (256.0, 128.0))])
def test_files_that_state_different_makers_are_refused(name, values, tmp_path):
    folder = write_folder(tmp_path, COHORT.slide[:24], lambda number: {name: values[number % 2]})
    with pytest.raises(CohortError, match=f"line 3: .* the {name} is"), open_features(*folder):
        pass


def test_the_extractor_that_files_state_must_be_the_models_and_is_renamed(model, tmp_path):
    with pytest.raises(CohortError, match="the extractor is virchow, not uni"):
        debias_features(
            *write_folder(tmp_path, COHORT.slide[:6], lambda _: {"extractor": "virchow"}), model, tmp_path / "z"
        )
    debias_features(*write_folder(tmp_path, COHORT.slide[:6], lambda _: {"extractor": "uni"}), model, tmp_path / "z")
    with h5py.File(tmp_path / "z/p0-0-0.h5") as file:
        assert file.attrs["extractor"] == "uni+first"


@pytest.mark.parametrize("kind", ["h5", "pt"])
def test_a_folder_never_holds_the_embeddings_of_two_models(model, kind, tmp_path):
    def debias(slides, folder, progress=lambda done, total: None):
        table, features = write_folder(tmp_path, slides)
        for file in list(features.glob("*.h5")) if kind == "pt" else ():
            torch.save(torch.from_numpy(FEATURES[:6]), file.with_suffix(".pt"))
            file.unlink()
        debias_features(table, features, folder, tmp_path / "z", progress)

    SiteBlind.load(model).adapt(FEATURES[IS_NEW], site="new", patient=COHORT.patient[IS_NEW]).save(tmp_path / "second")
    debias(COHORT.slide[:18], model)
    with pytest.raises(OutputError, match="2 files of other slides from another model"):
        debias(COHORT.slide[:6], tmp_path / "second")
    with pytest.raises(ZeroDivisionError):
        debias(COHORT.slide[:18], tmp_path / "second", lambda done, total: 1 / 0)
    assert [file.stem for file in (tmp_path / "z").glob(f"*.{kind}")] == ["p0-0-0"]


def test_a_folder_that_was_debiased_without_a_ledger_is_taken_up(model, tmp_path):
    debias_features(*(inputs := write_folder(tmp_path, COHORT.slide[:6])), model, out := tmp_path / "z")
    before = (out / "p0-0-0.h5").read_bytes()
    (out / ".siteblind-debias").unlink()
    (out / ".debiased").write_text(f"\n{short_digest('p0-0-0.h5')}{'0' * 16}")
    debias_features(*inputs, model, out)
    assert (out / "p0-0-0.h5").read_bytes() == before
