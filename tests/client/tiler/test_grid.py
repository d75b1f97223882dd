from concurrent.futures import Future

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from siteblind import SlideError
from siteblind._util.concurrency import in_order
from siteblind.model.card import Tiling
from siteblind.slides.resampling import resample
from siteblind.slides.slide import Slide
from siteblind.slides.source import Box, Level, Scale
from siteblind.tiler.grid import lay_grid, require_detail
from siteblind.tiler.overview import read_overview
from tests.support.slides import GLASS, tiled, tissue, write_svs


class Ruler:
    """A slide whose red and green are each pixel's position along x and y, in 255ths of the slide."""

    def __init__(self, width, height, downsamples):
        self.levels = [Level(max(1, int(width / d)), max(1, int(height / d)), d) for d in downsamples]

    def read(self, level, box):
        stored, full = self.levels[level], self.levels[0]
        assert 0 <= box.x <= stored.width - box.width
        assert 0 <= box.y <= stored.height - box.height
        pixels = np.zeros((box.height, box.width, 3))
        pixels[..., 0] = (box.x + 0.5 + np.arange(box.width)) * stored.downsample / full.width
        pixels[..., 1] = (box.y + 0.5 + np.arange(box.height))[:, None] * stored.downsample / full.height
        return (255 * pixels).round().astype(np.uint8)


@given(
    size=st.tuples(st.integers(1, 1500), st.integers(1, 1500)),
    mpp=st.floats(0.12, 1.0),
    aspect=st.floats(0.8, 1.1),
    step=st.sampled_from([2, 3.99, 4.0003]),
)
def test_tiles_start_inside_the_slide_and_show_the_models_field_of_view(size, mpp, aspect, step):
    slide, tiling = Slide(Ruler(*size, [1, step, step**2]), Scale(mpp, mpp * aspect)), Tiling(mpp=1.0, tile_px=96)
    grid = lay_grid(slide, tiling, np.ones((40, 40), bool))
    extent = np.array([grid.tile_width, grid.tile_height])
    assert np.allclose(extent * slide.scale, tiling.side_um, rtol=0.01)
    assert (grid.coords < size).all()
    assert len(grid.coords) >= np.prod(size // extent)
    assert grid.level == 0 or slide.source.levels[grid.level].downsample * max(slide.scale) <= 1.02
    for corner in grid.coords[(grid.coords + extent <= size).all(axis=1)]:
        tile = slide.read(Box(*corner, *extent), grid.level, (4, 4))
        for cell in (0, 3):
            assert np.allclose(tile[cell, cell, :2], 255 * (corner + extent * (cell + 0.5) / 4) / size, atol=3)


@given(size=st.tuples(st.integers(300, 40_000), st.integers(300, 40_000)))
def test_only_the_tile_with_tissue_is_kept(size):
    slide = Slide(Ruler(*size, [1]), Scale(0.5, 0.5))
    corner = (np.array(size) // 256 - 1) * 256
    mask = np.zeros((2048, 2048), bool)
    (left, top), (right, bottom) = (np.round(edge / size * 2048).astype(int) for edge in (corner, corner + 256))
    mask[top:bottom, left:right] = True
    assert lay_grid(slide, Tiling(mpp=0.5, tile_px=256), mask).coords.tolist() == [corner.tolist()]


@given(seed=st.integers(0, 1000), side=st.integers(31, 70))
def test_tiles_never_overlap_and_their_tissue_is_counted_rightly(seed, side):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(500, 700)), (0, 0), 12)
    mask, count = noise > noise.std(), np.zeros((600, 800), int)
    grid = lay_grid(Slide(Ruler(700, 500, [1]), Scale(1, 1)), Tiling(mpp=1, tile_px=side), mask)
    for (x, y), share in zip(grid.coords, grid.shares, strict=True):
        count[y : y + side, x : x + side] += 1
        assert mask[y : y + side, x : x + side].sum() / side**2 == pytest.approx(share, abs=0.03)
    assert count.max() == 1
    assert count[:500, :700][mask].mean() == pytest.approx(grid.covered, abs=0.02)


def test_an_overview_read_in_blocks_is_the_whole_slide():
    overview = read_overview(Slide(Ruler(5000, 2300, [1]), Scale(0.5, 0.5))).pixels.astype(int)
    assert overview.shape == (942, 2048, 3)
    assert np.abs(overview[0, :, 0] - np.linspace(0, 255, 2048)).max() < 1.5
    assert np.abs(overview[:, 0, 1] - np.linspace(0, 255, 942)).max() < 1.5


def test_a_pyramid_is_read_at_the_matching_level(tmp_path):
    pixels = np.full((2048, 2048, 3), GLASS, np.uint8)
    pixels[1024:, :1024] = tissue(4, 4)
    survey, tiles, _ = tiled(
        write_svs(tmp_path / "a.svs", pixels, mpp=0.25, downsamples=(1, 4)), Tiling(mpp=1.0, tile_px=256)
    )
    assert (survey.geometry.level, list(tiles)) == (1, [(0, 1024)])
    assert np.array_equal(tiles[0, 1024], resample(resample(pixels[1024:, :1024], (256, 256)), (224, 224)))


def test_a_coarse_slide_is_never_enlarged():
    with pytest.raises(SlideError, match="too coarse"):
        require_detail(Slide(Ruler(10, 10, [1]), Scale(1.0, 1.0)), Tiling(mpp=0.5, tile_px=256))


def test_read_ahead_is_bounded_and_keeps_the_order():
    submitted = []

    def submit(item):
        submitted.append(item)
        future = Future()
        future.set_result(item)
        return future

    for expected, item in enumerate(in_order(submit, range(20), window=3)):
        assert item == expected
        assert len(submitted) == min(item + 3, 20)


def area_weights(before, after):
    edges = np.arange(after)[:, None] * before / after
    return np.diff(np.clip((np.arange(before + 1) - edges) * after / before, 0, 1))


@given(sides=st.tuples(*[st.tuples(st.integers(1, 600), st.integers(1, 600)).map(sorted)] * 2))
def test_resampling_is_the_mean_of_each_area_to_within_rounding(sides):
    (height, rows), (width, columns) = sides
    pixels = np.random.default_rng(0).integers(256, size=(rows, columns + 5, 3), dtype=np.uint8)[:, :columns]
    exact = area_weights(rows, height) @ pixels.transpose(2, 0, 1) @ area_weights(columns, width).T
    assert np.abs(resample(pixels, (width, height)) - exact.transpose(1, 2, 0)).max() < 0.8


def test_resampling_rounds_halves_to_even():
    pixels = np.array([[0, 1, 1, 2, 2, 3]] * 2, np.uint8)
    assert resample(pixels, (3, 1)).tolist() == [[0, 2, 2]]
