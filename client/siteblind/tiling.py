"""Lays a grid over the tissue and reads its tiles. Training and serving share this one tiler."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

import cv2
import numpy as np

from siteblind.aliases import Integers, Mask, Pixels
from siteblind.card import Tiling
from siteblind.errors import SlideError
from siteblind.pipeline import map_in_threads
from siteblind.slides.slide import Slide
from siteblind.slides.source import Box

MIN_TISSUE_SHARE = 0.25
MAX_ENLARGEMENT = 1.15
"""Lets a 20x scanner at 0.55 µm/px serve a model at 0.5; anything coarser lacks the detail."""


@dataclass(frozen=True)
class TileGrid:
    coords: Integers
    """(x, y) of each tile's top-left corner in level-0 pixels, row by row."""
    tile_width: int
    tile_height: int
    level: int
    """The pyramid level that tiles are read from."""

    def __len__(self) -> int:
        return len(self.coords)


def require_detail(slide: Slide, tiling: Tiling) -> None:
    if max(slide.scale) > tiling.mpp * MAX_ENLARGEMENT:
        raise SlideError(
            f"At {max(slide.scale):.3g} µm/px it is too coarse for the model, which needs {tiling.mpp:.3g}; "
            "give a scan at higher magnification."
        )


def lay_grid(slide: Slide, tiling: Tiling, tissue: Mask) -> TileGrid:
    """Whole tiles, without overlap, that hold enough tissue. `tissue` spans the slide at any resolution."""
    width, height = (round(tiling.side_um / mpp) for mpp in slide.scale)
    columns, rows = slide.width // width, slide.height // height
    level = slide.level_for(tiling.mpp / max(slide.scale))
    if not columns or not rows:
        return TileGrid(np.empty((0, 2), np.int64), width, height, level)
    mask_rows = max(1, round(tissue.shape[0] * rows * height / slide.height))
    mask_columns = max(1, round(tissue.shape[1] * columns * width / slide.width))
    covered = tissue[:mask_rows, :mask_columns].astype(np.float32)
    share = np.asarray(cv2.resize(covered, (columns, rows), interpolation=cv2.INTER_AREA))
    row, column = np.nonzero(share >= MIN_TISSUE_SHARE)
    return TileGrid(np.stack([column * width, row * height], axis=1).astype(np.int64), width, height, level)


def read_tiles(slide: Slide, grid: TileGrid, input_px: int, batch_size: int) -> Generator[Pixels, None, None]:
    """The grid's tiles in order, in batches, at the encoder's input size."""

    def read(index: int) -> Pixels:
        x, y = grid.coords[index].tolist()
        return slide.read(Box(x, y, grid.tile_width, grid.tile_height), grid.level, (input_px, input_px))

    return read_batches(read, len(grid), batch_size)


def read_batches(read: Callable[[int], Pixels], count: int, batch_size: int) -> Generator[Pixels, None, None]:
    """Tiles 0 to `count` in batches, read ahead on several threads."""

    def read_batch(start: int) -> Pixels:
        return np.stack([read(index) for index in range(start, min(start + batch_size, count))])

    return map_in_threads(read_batch, range(0, count, batch_size))
