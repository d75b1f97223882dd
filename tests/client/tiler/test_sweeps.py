"""Real tissue gives the same tiles whatever the pen, the light or its place on the grid, and none when blurred."""

import cv2
import numpy as np
import pytest

from siteblind import SlideError
from siteblind.errors import FilteredError
from siteblind.slides.resampling import resample
from tests.support.slides import GLASS, STARTER_MPP, glass, on_glass, read_whole, share_scored, tiled, write_svs, ycbcr

SIX = {(x, y) for x in (256, 512) for y in (256, 512, 768)}
PENS = {
    "red": (206, 47, 66), "pink": (235, 90, 160), "orange": (240, 140, 40), "yellow": (235, 215, 60),
    "green": (40, 140, 90), "blue": (30, 70, 170), "pale blue": (130, 160, 215), "purple": (110, 50, 160),
    "brown": (120, 70, 40), "black": (30, 30, 35),
}  # fmt: skip


@pytest.fixture(scope="module")
def skin(real_slide):
    """Two by three tiles of dermis and epidermis."""
    return resample(read_whole(real_slide)[1750:2947, 850:1648], (512, 768))


@pytest.fixture
def tile(tmp_path):
    return lambda pixels, **options: tiled(write_svs(tmp_path / "a.svs", pixels, compression="jpeg"), **options)


def under_pen(pixels, colour, where):
    """Ink lies on the coverslip, so it is uneven and out of focus."""
    stroke = np.zeros(pixels.shape[:2], np.float32)
    stroke[where] = 1
    uneven = cv2.GaussianBlur(np.random.default_rng(0).normal(size=stroke.shape).astype(np.float32), (0, 0), 40)
    thickness = cv2.GaussianBlur(stroke, (0, 0), 4) * (1 + 0.15 * uneven / uneven.std())
    return (pixels * (np.array(colour) / GLASS) ** thickness[..., None]).astype(np.uint8)


@pytest.mark.parametrize("pen", PENS)
def test_pen_beside_the_tissue_costs_none_of_it(skin, tile, pen):
    assert set(tile(under_pen(on_glass(skin), PENS[pen], np.s_[20:230]))[1]) == SIX


@pytest.mark.parametrize("pen", ["red", "orange", "green", "blue", "black"])
def test_tissue_under_a_stroke_is_left_out_and_accounted_for(skin, tile, tmp_path, pen):
    assert set(tile(under_pen(on_glass(skin), PENS[pen], np.s_[270:500]))[1]) == SIX - {(256, 256), (512, 256)}
    assert 0.5 < share_scored(tmp_path / "a.svs") < 0.8


@pytest.mark.parametrize("blur_um", [4, 8, 15, 40])
def test_a_blurred_scan_fails_for_that_cause(skin, tile, blur_um):
    with pytest.raises(FilteredError, match="out of focus") as refusal:
        tile(cv2.GaussianBlur(on_glass(skin), (0, 0), blur_um / STARTER_MPP))
    assert refusal.value.dropped["blur"] >= 5


@pytest.mark.parametrize(
    "light", [(120,) * 3, (160,) * 3, (255,) * 3, (243, 225, 190), (200, 215, 240), (240, 210, 235)]
)
def test_dim_or_tinted_light_changes_no_tile(skin, tile, light):
    _, tiles, dropped = tile((on_glass(skin) * (np.array(light) / GLASS)).clip(0, 255).astype(np.uint8))
    assert (set(tiles), dropped) == (SIX, {})


def test_a_biopsy_on_a_black_canvas_is_found_and_shown_no_black(skin, tile):
    canvas = np.zeros((4096, 4096, 3), np.uint8)
    canvas[192:1088, 192:832] = on_glass(skin, 64)
    assert set(tile(canvas)[1]) == SIX
    canvas[:, 640:] = 0
    assert (tile(canvas)[1][512, 512][:, 120:] > 200).all()


@pytest.mark.parametrize("top", range(256, 512, 32))
def test_a_strand_is_scored_wherever_it_lies(skin, tile, tmp_path, top):
    pixels = glass(2048, 1024)
    pixels[top : top + 100, 256:1792] = np.hstack(np.split(skin[:300], 3))
    assert len(tile(pixels)[1]) == 6
    assert share_scored(tmp_path / "a.svs") > 0.85


def test_tissue_at_the_pictures_edge_is_scored_with_glass_beyond(skin, tile, tmp_path):
    tiles = tile(skin[:640, :400])[1]
    assert (len(tiles), share_scored(tmp_path / "a.svs")) == (6, pytest.approx(1))
    assert (tiles[256, 0][:, 130:] == tiles[256, 0][0, -1]).all()
    assert tiles[256, 0][0, -1].min() > 200


def test_a_blue_stain_fails_as_such_and_is_not_taken_for_glass(skin, tile):
    with pytest.raises(FilteredError, match="stain other than H&E"):
        tile(on_glass(skin[..., [1, 2, 0]]))


def test_colours_that_no_brightfield_slide_has_are_refused(skin, tile):
    with pytest.raises(SlideError, match="colour tags"):
        tile(ycbcr(on_glass(skin)))
