from contextlib import nullcontext

import numpy as np
import pytest
import tifffile
from PIL import Image

from siteblind import SiteblindError, SlideError
from siteblind.results.folder import is_result_picture
from siteblind.slides.discovery import find_slides, slide_name
from siteblind.slides.slide import open_slide
from tests.support.slides import read_whole, tiled, tissue, write_svs


def test_a_slide_and_a_picture_give_their_stored_pixels(tmp_path):
    pixels = tissue(2, 1)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert np.array_equal(read_whole(write_svs(tmp_path / "a.svs", pixels)), pixels)
    assert np.array_equal(read_whole(tmp_path / "a.png", mpp=0.5), pixels)


def test_transparent_areas_are_glass(tmp_path):
    Image.new("RGBA", (8, 8), (0, 0, 0, 0)).save(tmp_path / "a.png")
    assert (read_whole(tmp_path / "a.png", mpp=0.5) == 255).all()


@pytest.mark.parametrize(("stated", "message"), [(None, "no scale"), (0.005, "implausible"), (352, "implausible")])
def test_a_missing_or_absurd_scale_is_refused_until_given(tmp_path, stated, message):
    path = write_svs(tmp_path / "a.svs", tissue(1, 1), mpp=stated)
    with pytest.raises(SlideError, match=f"{message}.*`mpp=`"):
        read_whole(path)
    with open_slide(path, mpp=0.25) as slide:
        assert slide.scale == (0.25, 0.25)


@pytest.mark.parametrize("mpp", [0, -1, float("nan"), float("inf")])
def test_a_given_scale_is_checked_too(slide, mpp):
    with pytest.raises(SlideError, match="implausible"):
        read_whole(slide, mpp)


def test_a_pictures_dpi_is_no_scale(tmp_path):
    Image.fromarray(tissue(1, 1)).save(tmp_path / "a.png", dpi=(50800, 50800))
    with pytest.raises(SlideError, match="no scale"):
        read_whole(tmp_path / "a.png")


@pytest.mark.parametrize("share", [0, 0.01, 0.5])
def test_a_truncated_file_is_refused_without_naming_its_folder(tmp_path, slide, share):
    data = slide.read_bytes()
    (tmp_path / "a.svs").write_bytes(data[: int(share * len(data))])
    with pytest.raises(SlideError) as refusal:
        read_whole(tmp_path / "a.svs", mpp=0.5)
    assert str(tmp_path) not in str(refusal.value)


def test_a_grey_picture_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.full((300, 300), 4000, np.uint16))
    with pytest.raises(SlideError, match="colour"):
        read_whole(tmp_path / "a.tif", mpp=0.5)


def test_folders_are_searched_and_each_slide_found_once(tmp_path):
    for name in ("a.b.SVS", "deep/c.png", "series/1.dcm", "series/2.dcm", "notes.txt", "._a.svs", "a.heatmap.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    assert [slide_name(path) for path in find_slides([tmp_path, tmp_path / "a.b.SVS"], is_result_picture)] == [
        "a.b",
        "c",
        "series",
    ]


def test_a_wrong_path_or_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(SiteblindError, match="does not exist"):
        find_slides([tmp_path / "typo.svs"])
    with pytest.raises(SiteblindError, match="no slides"):
        find_slides([tmp_path])


@pytest.mark.parametrize(
    ("mpp", "power", "agrees"), [(0.25, 40, True), (0.243, 20, True), (0.5, 40, False), (0.25, 10, False)]
)
def test_the_scale_is_checked_against_the_objective(tmp_path, mpp, power, agrees):
    path = write_svs(tmp_path / "a.svs", tissue(1, 1), mpp, more=f"|AppMag = {power}")
    assert tiled(path, mpp=mpp)[0].geometry.mpp_from == "user"
    with nullcontext() if agrees else pytest.raises(SlideError, match=f"{power}x objective"):
        assert tiled(path)[0].geometry.mpp_x == mpp
