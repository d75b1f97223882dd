"""A user's mask marks what they meant, or is refused."""

import json

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from siteblind import SlideError
from siteblind.slides.masks import Masks
from tests.support.slides import on_glass, tiled, tissue, write_regions, write_svs

LEFT = {(256, 256), (256, 512)}


@pytest.fixture(scope="module")
def three_columns(tmp_path_factory):
    return write_svs(tmp_path_factory.mktemp("regions") / "a.svs", on_glass(tissue(3, 2)))


def test_a_users_region_or_mask_replaces_the_search(tmp_path):
    path = write_svs(tmp_path / "a.svs", cv2.GaussianBlur(tissue(4, 3), (0, 0), 6))
    outline, hole = ([[a, a], [b, a], [b, b], [a, b], [a, a]] for a, b in ((0, 768), (256, 512)))
    feature = {"type": "Feature", "geometry": {"type": "MultiPolygon", "coordinates": [[outline, hole]]}}
    (tmp_path / "a.geojson").write_text(json.dumps([feature]), encoding="utf-8-sig")
    Image.fromarray(np.array([[1, 1, 1, 0], [1, 0, 1, 0], [1, 1, 1, 0]], np.uint8).repeat(9, 0).repeat(9, 1)).save(
        tmp_path / "a.png"
    )
    ring = {(256 * x, 256 * y) for x, y in np.ndindex(3, 3)} - {(256, 256)}
    assert set(tiled(path, mask=tmp_path / "a.geojson")[1]) == set(tiled(path, mask=tmp_path / "a.png")[1]) == ring


@pytest.mark.parametrize(("text", "cause"), [("[1]", "cannot be read"), ("{", "cannot be read"), ("{}", "no polygon")])
def test_a_faulty_region_is_refused(tmp_path, slide, text, cause):
    (tmp_path / "a.geojson").write_text(text)
    with pytest.raises(SlideError, match=cause):
        tiled(slide, mask=tmp_path / "a.geojson")


@pytest.mark.parametrize(
    "regions",
    [
        {"Tumor": (256, 256, 512, 768), "Ignore*": (512, 256, 1024, 768)},
        {"Ignore*": (512, 256, 1024, 768), "Tumor": (256, 256, 1024, 768)},
        {"Tumor": (256, 256, 512, 768), "Region*": (0, 0, 1280, 1024)},
    ],
    ids=["beside", "hole", "frame"],
)
def test_qupaths_ignored_classes_are_left_out(three_columns, tmp_path, regions):
    assert set(tiled(three_columns, mask=write_regions(tmp_path / "a.geojson", regions))[1]) == LEFT


@pytest.mark.parametrize(
    ("regions", "cause"), [({"Region*": (0, 0, 900, 900)}, "QuPath ignores"), ({"a": (300, 300, 350, 350)}, "larger")]
)
def test_a_region_that_is_ignored_or_far_smaller_than_a_tile_is_refused(three_columns, tmp_path, regions, cause):
    with pytest.raises(SlideError, match=cause):
        tiled(three_columns, mask=write_regions(tmp_path / "a.geojson", regions))


def test_a_region_of_one_tile_across_four_gets_a_tile_of_its_own(three_columns, tmp_path):
    mask = write_regions(tmp_path / "a.geojson", {"a": (384, 384, 640, 640)})
    assert set(tiled(three_columns, mask=mask)[1]) == {(384, 384)}


def test_no_way_of_saving_a_mask_turns_it_inside_out(three_columns, tmp_path):
    inside = np.zeros((64, 80), bool)
    inside[16:48, 16:32] = True
    tifffile.imwrite(tmp_path / "booleans.tif", inside)
    labels = Image.fromarray(inside.astype(np.uint8))
    labels.putpalette([255, 255, 255, 200, 0, 0])
    labels.save(tmp_path / "on-white.png")
    Image.fromarray(np.dstack([np.zeros((64, 80, 3), np.uint8), inside * np.uint8(255)])).save(tmp_path / "paint.png")
    for mask in tmp_path.iterdir():
        assert set(tiled(three_columns, mask=mask)[1]) == LEFT, mask.name
    Image.fromarray(~inside).save(tmp_path / "negative.png")
    with pytest.raises(SlideError, match="inside out"):
        tiled(three_columns, mask=tmp_path / "negative.png")


def test_a_slide_never_takes_the_mask_of_a_file_that_is_named_like_its_first_scene(tmp_path):
    whole, part = slides = [tmp_path / "001.svs", tmp_path / "001-scene1.tif"]
    (tmp_path / "001-scene1.geojson").touch()
    assert Masks(tmp_path, slides).of(part) == tmp_path / "001-scene1.geojson"
    with pytest.raises(SlideError, match="Another slide has its name"):
        Masks(tmp_path, slides).of(whole)


def test_slides_of_one_name_never_share_a_mask(tmp_path):
    north, south, other = slides = [tmp_path / name for name in ("north/001.svs", "south/001.svs", "south/002.svs")]
    (tmp_path / "masks/north").mkdir(parents=True)
    for name in ("001.geojson", "002.PNG", "north/001.geojson"):
        (tmp_path / "masks" / name).touch()
    masks = Masks(tmp_path / "masks", slides)
    assert [masks.of(north), masks.of(other)] == [tmp_path / "masks/north/001.geojson", tmp_path / "masks/002.PNG"]
    with pytest.raises(SlideError, match="Another slide has its name"):
        masks.of(south)
