"""Lays a grid of tiles over the tissue."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from siteblind.errors import SlideError
from siteblind.model.card import Tiling
from siteblind.slides.slide import Slide
from siteblind.types import Floats, Integers, Mask

MIN_FRAGMENT_SHARE = 0.1
MOST_CELLS = 10_000_000
MIN_TISSUE_SHARE = 0.25
MAX_ENLARGEMENT = 1.15
"""A 20x scanner at 0.55 µm/px may serve a model at 0.5. Anything coarser lacks the detail."""


@dataclass(frozen=True)
class TileGrid:
    coords: Integers
    """Each row is the (x, y) of a tile's top-left corner, in level-0 pixels of the scanned area."""
    tile_width: int
    tile_height: int
    level: int


def require_detail(slide: Slide, tiling: Tiling) -> None:
    if max(slide.scale) > tiling.mpp * MAX_ENLARGEMENT:
        raise SlideError(
            f"At {max(slide.scale):.3g} µm/px it is too coarse for the model, which needs {tiling.mpp:.3g}; "
            "give a scan at higher magnification."
        )


def lay_grid(slide: Slide, tiling: Tiling, tissue: Mask) -> TileGrid:
    """Choose whole tiles, without overlap, that hold enough tissue. `tissue` spans the slide at any resolution."""
    width, height = (round(tiling.side_um / mpp) for mpp in slide.scale)
    columns, rows = slide.width // width, slide.height // height
    level = slide.level_for(tiling.mpp / max(slide.scale))
    if not columns or not rows:
        return TileGrid(np.empty((0, 2), np.int64), width, height, level)
    if columns * rows > MOST_CELLS:
        raise SlideError(f"It spans {columns * rows:,} tiles, over the limit of {MOST_CELLS:,}; check its scale.")
    mask_rows = max(1, round(tissue.shape[0] * rows * height / slide.height))
    mask_columns = max(1, round(tissue.shape[1] * columns * width / slide.width))
    covered = tissue[:mask_rows, :mask_columns]
    share = np.asarray(
        cv2.resize(covered.astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA), np.float32
    )
    row, column = np.nonzero(_with_lone_fragments(share >= MIN_TISSUE_SHARE, covered, share))
    return TileGrid(np.stack([column * width, row * height], axis=1).astype(np.int64), width, height, level)


def _with_lone_fragments(kept: Mask, tissue: Mask, share: Floats) -> Mask:
    """Also keep the best tile of each small fragment, as a biopsy can be smaller than a tile or straddle four."""
    boxes = cv2.connectedComponentsWithStats(tissue.astype(np.uint8))[2][1:]
    across, down = np.divide(share.shape, tissue.shape)[::-1]
    for x, y, width, height, _ in boxes[boxes[:, cv2.CC_STAT_AREA] * across * down >= MIN_FRAGMENT_SHARE].tolist():
        cells = np.s_[int(y * down) : math.ceil((y + height) * down), int(x * across) : math.ceil((x + width) * across)]
        if not kept[cells].any():
            kept[cells].flat[share[cells].argmax()] = True
    return kept
