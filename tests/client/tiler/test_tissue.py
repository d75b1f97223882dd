"""What counts as tissue, and what each filter drops."""

import cv2
import numpy as np
import pytest

from siteblind import SlideError
from siteblind.model.card import Tiling
from tests.support.slides import GLASS, STARTER_MPP, glass, share_scored, tiled, tissue, write_svs

SQUARE = {(x, y) for x in (256, 512) for y in (256, 512)}


def on_glass(patch, tint=(1, 1, 1)):
    pixels = glass(1536, 1024)
    pixels[256 : 256 + patch.shape[0], 256 : 256 + patch.shape[1]] = patch
    return (pixels * tint).astype(np.uint8)


def fat():
    """Cells of about 90 µm with walls of 2."""
    seeds = np.ones((512, 512), np.uint8)
    seeds[tuple(np.random.default_rng(0).integers(512, size=(2, 22)))] = 0
    cells = cv2.distanceTransformWithLabels(seeds, cv2.DIST_L2, 5)[1].astype(np.uint8)
    walls = cv2.morphologyEx(cells, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    return np.where(walls[..., None], (220, 175, 205), GLASS).astype(np.uint8)


@pytest.mark.parametrize(
    "patch", [tissue(2, 2), GLASS - 0.2 * (GLASS - tissue(2, 2).astype(float)), fat()], ids=["plain", "pale", "fat"]
)
@pytest.mark.parametrize("tint", [(1, 1, 1), (0.95, 0.9, 0.96)])
def test_tissue_is_found_and_glass_is_not(tmp_path, patch, tint):
    assert set(tiled(write_svs(tmp_path / "a.svs", on_glass(patch, tint), compression="jpeg"))[1]) == SQUARE


def test_a_picture_that_is_all_tissue_is_all_kept(tmp_path):
    assert len(tiled(write_svs(tmp_path / "a.svs", tissue(3, 3)))[1]) == 9


def test_a_tiny_biopsy_across_four_tiles_is_found(tmp_path):
    pixels = glass(1536, 1024)
    pixels[422:602, 422:602] = tissue(1, 1, 180)
    assert set(tiled(write_svs(tmp_path / "a.svs", pixels))[1]) == {(384, 384)}


@pytest.mark.parametrize(
    ("colour", "width", "fault"),
    [
        ((30, 70, 170), 200, "ink"),
        ((120, 150, 215), 200, "ink"),
        ((40, 140, 90), 200, "ink"),
        ((25, 25, 30), 200, "ink"),
        ((215, 35, 40), 200, "ink"),
        ((120, 120, 125), 70, "edge"),
        ((0, 0, 0), 400, None),
    ],
)
def test_pen_marks_coverslip_edges_and_black_padding_are_left_out(tmp_path, colour, width, fault):
    pixels = on_glass(tissue(2, 2))
    pixels[:, 1050 : 1050 + width] = colour
    _, tiles, dropped = tiled(write_svs(tmp_path / "a.svs", pixels, compression="jpeg"))
    assert set(tiles) == SQUARE
    assert fault is None or dropped[fault] == 4


def test_blur_is_dropped_and_counted(tmp_path):
    pixels = tissue(3, 3)
    pixels[512:] = cv2.GaussianBlur(pixels[512:], (0, 0), 6)
    _, tiles, dropped = tiled(write_svs(tmp_path / "a.svs", pixels))
    assert ({y for _, y in tiles}, dropped) == ({0, 256}, {"blur": 3})
    assert share_scored(tmp_path / "a.svs") == pytest.approx(2 / 3, abs=0.01)


def test_fluorescence_is_refused(tmp_path):
    with pytest.raises(SlideError, match="brightfield"):
        tiled(write_svs(tmp_path / "a.svs", (255 - tissue(2, 2)) * np.array([0, 0, 1], np.uint8)))


def test_a_sample_is_seeded_and_drawn_from_good_tiles_only(tmp_path):
    pixels = tissue(6, 4)
    pixels[768:] = cv2.GaussianBlur(pixels[768:], (0, 0), 6)
    path = write_svs(tmp_path / "a.svs", pixels)
    first, again, other = (set(tiled(path, sample=7, seed=seed)[1]) for seed in (1, 1, 2))
    assert first == again != other
    assert len(first) == 7
    assert max(y for _, y in first) < 768


@pytest.mark.parametrize("stain", ["macenko", "reinhard"])
def test_stain_normalisation_brings_two_stainings_together(tmp_path, stain):
    pixels = tissue(2, 2)
    faded = (255 * (pixels / 255) ** np.array([0.6, 0.7, 0.6])).astype(np.uint8)

    def gap(method):
        tiling = Tiling(mpp=STARTER_MPP, tile_px=256, stain=method)
        first, second = (tiled(write_svs(tmp_path / "a.svs", each), tiling)[1][256, 256] for each in (pixels, faded))
        return np.abs(first.astype(int) - second).mean()

    assert gap(stain) < gap(None) / 2
