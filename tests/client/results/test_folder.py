import csv
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from siteblind import ResultFolder, SiteblindError
from siteblind.results import folder as folder_module
from siteblind.results.fonts import legible
from siteblind.results.heatmap import PICTURE_PX, scale_bar_um
from siteblind.results.palette import class_colours
from tests.support.results import as_failed, made_up_result
from tests.support.slides import GLASS


def names(folder):
    return sorted(path.name for path in folder.rglob("*.*"))


def test_hdf5_has_the_layout_that_trident_and_clam_read(tmp_path):
    ResultFolder(tmp_path).write(made_up_result())
    with h5py.File(tmp_path / "slide.h5") as file:
        assert (file["features"].dtype, file["coords"].dtype) == (np.float32, np.int64)
        assert file["coords"][:].tolist() == [[100, 200], [700, 0]]
        assert list(file["probabilities"].attrs["classes"]) == ["a", "b"]
        attributes = dict(file["coords"].attrs)
    ratio = attributes["level0_magnification"] / attributes["target_magnification"]
    assert attributes["patch_size"] * ratio == attributes["patch_size_level0"] == 100
    assert not {"savetodir", "save_path"} & set(attributes)


def test_geojson_tiles_are_placed_from_the_scanned_areas_corner(tmp_path):
    ResultFolder(tmp_path).write(made_up_result(origin=(50, 0)))
    first, second = json.loads((tmp_path / "slide.geojson").read_text())["features"]
    assert first["geometry"]["coordinates"] == [[[100, 200], [200, 200], [200, 300], [100, 300], [100, 200]]]
    assert first["properties"]["measurements"] == {"a": 1, "b": 0}
    assert second["properties"]["classification"]["name"] == "b"


@pytest.mark.parametrize("class_count", [2, 12])
def test_the_heatmap_colours_each_tile_where_it_lies(tmp_path, class_count):
    ResultFolder(tmp_path).write(made_up_result(classes=[f"class {index}" for index in range(class_count)]))
    picture = np.asarray(Image.open(tmp_path / "slide.heatmap.png"))
    first, second, glass = (
        picture[y * PICTURE_PX // 1000, x * PICTURE_PX // 1000] for x, y in [(150, 250), (750, 50), (205, 250)]
    )
    assert len({tuple(first), tuple(second), tuple(glass)}) == 3
    assert (glass == GLASS).all()


@given(st.floats(0.5, 1e6))
def test_the_scale_bar_fits_and_is_round(room):
    length = scale_bar_um(room)
    assert room / 2.51 <= length <= room
    assert f"{length:e}"[:4] in ("1.00", "2.00", "5.00")


def test_a_failed_write_leaves_the_earlier_result_whole(tmp_path, monkeypatch):
    ResultFolder(tmp_path).write(made_up_result())
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}

    def full_disk(*_):
        raise OSError("No space left")

    monkeypatch.setattr(folder_module, "heatmap_page", full_disk)
    with pytest.raises(OSError, match="No space"):
        ResultFolder(tmp_path).write(made_up_result(classes=("x", "y")))
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_two_slides_of_one_name_are_both_kept_and_a_rerun_replaces_its_own(tmp_path):
    written = [ResultFolder(tmp_path).write(made_up_result(source=source)).name for source in ("a", "b", "b", "a")]
    assert written[0] == written[3] == "slide" != written[1] == written[2]
    assert len(ResultFolder(tmp_path).records()) == 2


def test_the_users_own_files_are_kept_but_those_of_a_killed_run_are_replaced(tmp_path):
    (tmp_path / "mine.geojson").write_text("annotations")
    assert ResultFolder(tmp_path).write(made_up_result("mine")).name != "mine"
    assert (tmp_path / "mine.geojson").read_text() == "annotations"
    ResultFolder(tmp_path).write(made_up_result())
    (tmp_path / "slide.json").unlink()
    assert ResultFolder(tmp_path).write(made_up_result()).name == "slide"


def test_a_failure_never_replaces_a_success_and_a_success_replaces_a_failure(tmp_path):
    scored = made_up_result()
    ResultFolder(tmp_path).write(as_failed(scored))
    assert names(tmp_path) == ["slide.json"]
    ResultFolder(tmp_path).write(scored)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert ResultFolder(tmp_path).write(as_failed(scored)).status == "failed"
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before
    assert [record.status for record in ResultFolder(tmp_path).records()] == ["scored"]


def test_runs_into_one_folder_at_once_lose_nothing(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda source: ResultFolder(tmp_path).write(made_up_result(source=source)), range(12)))
    assert len({record.provenance.source_id for record in ResultFolder(tmp_path).records()}) == 12


@pytest.mark.parametrize("tile_px", [50, 100])
def test_clam_gets_a_patch_level_only_where_it_would_read_our_tiles(tmp_path, tile_px):
    ResultFolder(tmp_path).write(made_up_result(tile_px=tile_px))
    with h5py.File(tmp_path / "slide.h5") as file:
        assert file["coords"].attrs.get("patch_level") == {50: None, 100: 0}[tile_px]


def test_names_stay_text_in_the_summary_and_the_page(tmp_path):
    folder = ResultFolder(tmp_path)
    folder.write(made_up_result('=1+1 <b>"#é', classes=("<i>", "b")))
    folder.write_summary()
    (row,) = csv.DictReader((tmp_path / "summary.csv").read_text().splitlines())
    assert (row["slide"], row["p_b"]) == ("'=1+1 <b>\"#é", "0.5")
    page = (tmp_path / "index.html").read_text()
    assert "<b>" not in page
    assert "<i>" not in page
    assert 'data-file="%3D1%2B1%20%3Cb%3E%22%23%C3%A9"' in page


def test_reading_a_folder_that_does_not_exist_is_an_error_and_creates_nothing(tmp_path):
    folder = ResultFolder(tmp_path / "typo")
    for read in (folder.records, folder.to_pandas, folder.to_anndata):
        with pytest.raises(SiteblindError, match="no folder of results"):
            read()
    assert not folder.path.exists()


def test_stamp_gets_micrometres_and_its_attributes(tmp_path):
    ResultFolder(tmp_path).write(made_up_result())
    with h5py.File(tmp_path / "stamp/slide.h5") as file:
        assert (file["feats"].shape, file["coords"][:].tolist()) == ((2, 8), [[50, 100], [350, 0]])
        assert [file.attrs[key] for key in ("unit", "tile_size_um", "tile_size_px", "feat_type")] == [
            "um",
            50,
            50,
            "tile",
        ]


@pytest.mark.parametrize("count", [2, 6, 7, 40])
def test_only_the_positive_class_is_warm(count):
    classes = [f"class {number}" for number in range(count)]
    for positive in (None, *classes[:2]):
        colours = class_colours(classes, positive)
        is_warm = [red > 1.1 * max(green, blue) for red, green, blue in colours]
        assert (is_warm, len(set(colours))) == ([name == positive for name in classes], count)


@pytest.mark.parametrize(
    "name", ["Karzinom ä µm²", "рак", "καρκίνος", "腺癌", "がん", "암", "سرطان", "סרטן", "कैंसर", "มะเร็ง"]
)
def test_a_class_name_in_any_script_gets_a_font_that_has_it(name):
    text, font = legible(name, 18)
    assert text == name
    assert bytes(font.getmask(name)) != bytes(font.getmask("\uffff" * len(name)))
    assert legible("a\U0010fffd", 18)[0] == "a<10FFFD>"


def changed(result, **provenance):
    record = result.record
    return replace(
        result, record=record.model_copy(update={"provenance": record.provenance.model_copy(update=provenance)})
    )


def test_a_replaced_slide_loses_the_patient_of_the_old_one_and_a_rescored_one_keeps_it(tmp_path):
    ResultFolder(tmp_path).write(changed(made_up_result(), content_id="first"))
    ResultFolder(tmp_path).write_summary({"slide": {"patient": "p1"}})
    for content, expected in (("first", ["p1"]), ("second", [])):
        (folder := ResultFolder(tmp_path)).write(changed(made_up_result(), content_id=content))
        assert list(folder.to_pandas().get("patient", [])) == expected


def test_versions_and_engines_are_told_apart(tmp_path):
    (folder := ResultFolder(tmp_path)).write(made_up_result("a"))
    folder.write(changed(made_up_result("b", "elsewhere"), engine="other"))
    folder.write_summary()
    assert [row["engine"] for row in csv.DictReader((tmp_path / "summary.csv").read_text().splitlines())] == [
        "engine",
        "other",
    ]
    assert f"{'0' * 16} on other" in (tmp_path / "index.html").read_text()


@pytest.mark.parametrize("first", [as_failed(made_up_result()), made_up_result()], ids=["failed", "scored"])
def test_annotations_that_were_saved_beside_a_result_outlive_the_next(tmp_path, first):
    ResultFolder(tmp_path).write(first)
    (tmp_path / "slide.geojson").write_text("annotations")
    for _ in range(2):
        ResultFolder(tmp_path).write(made_up_result())
    assert (tmp_path / "slide.geojson").read_text() == "annotations"
    assert [record.status for record in ResultFolder(tmp_path).records()] == ["scored"]
