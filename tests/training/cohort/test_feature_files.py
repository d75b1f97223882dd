"""Folders of features that other tools wrote."""

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

from siteblind.errors import CohortError
from siteblind_training.cohort.feature_files import slide_feature_files
from siteblind_training.cohort.features import open_features

VALUES = np.arange(12, dtype=np.float32).reshape(3, 4)


def write_hdf5(path, name="features", values=VALUES):
    with h5py.File(path, "w") as file:
        file[name] = values


def opened(folder, *slides):
    (folder / "cohort.csv").write_text("slide,site,label\n" + "".join(f"{slide},x,1\n" for slide in slides))
    with open_features(folder / "cohort.csv", folder) as features:
        return np.array(features.values)


def test_stamp_clam_and_a_batch_axis_are_read(tmp_path):
    write_hdf5(tmp_path / "stamp.h5", "feats", VALUES.astype(np.float16))
    write_hdf5(tmp_path / "batch.h5", values=VALUES[None])
    (tmp_path / "pt_files").mkdir()
    for name in ("clam", "batch"):
        torch.save(torch.from_numpy(VALUES), tmp_path / f"pt_files/{name}.pt")
    assert np.array_equal(opened(tmp_path, "stamp.h5", "batch.svs", "clam"), np.tile(VALUES, (3, 1)))


def test_a_dot_in_a_slides_name_is_no_extension(tmp_path):
    write_hdf5(tmp_path / "S0.h5")
    with pytest.raises(CohortError, match=r"line 2: .* no single"):
        opened(tmp_path, "S0.2")


def test_another_dataset_is_named_and_a_pickle_is_not_run(tmp_path):
    write_hdf5(tmp_path / "a.h5", "embeddings")
    with pytest.raises(CohortError, match="only embeddings"):
        opened(tmp_path, "a")
    torch.save(tmp_path, tmp_path / "b.pt")
    with pytest.raises(CohortError, match="more than numbers"):
        opened(tmp_path, "b")


@pytest.mark.parametrize(
    ("files", "slide", "expected"),
    [
        (["north/001.h5", "south/batch/001.h5"], "001", "south/batch/001.h5"),
        (["001.h5", "south/001.pt"], "001", "south/001.pt"),
        (["south/a/001.h5", "south/b/001.h5", "north/b/001.h5"], "b/001.svs", "south/b/001.h5"),
        (["001.h5", "stamp/001.h5"], "001", "001.h5"),
        (["h5_files/001.h5", "pt_files/001.pt"], "001", "h5_files/001.h5"),
        (["a/001.h5", "b/batch/001.h5"], "001", None),
        (["a/001.h5", "b/001.pt"], "001", None),
    ],
)
def test_a_slide_never_gets_the_file_of_its_namesake(tmp_path, files, slide, expected):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    cohort = pd.DataFrame({"slide": [slide], "site": ["South"]}, index=[2])
    if expected:
        assert slide_feature_files(tmp_path, tmp_path / "cohort.csv", cohort) == {2: tmp_path / expected}
    else:
        with pytest.raises(CohortError, match="no single"):
            slide_feature_files(tmp_path, tmp_path / "cohort.csv", cohort)
