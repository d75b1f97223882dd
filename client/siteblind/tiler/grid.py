"""Lays a grid of tiles over the tissue. A piece that falls badly on it gets a grid that is moved by half a tile."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from siteblind.errors import SlideError, TooCoarseError
from siteblind.model.card import Tiling
from siteblind.slides.slide import Slide
from siteblind.types import Floats, Integers, Mask

MOST_CELLS = 10_000_000
MIN_TISSUE_SHARE, MIN_FRAGMENT_SHARE, MIN_REGION_SHARE = 0.2, 0.1, 0.5
TRACE_SHARE = 0.02
WORTH_MOVING = 1.2
"""The grid is moved for a piece only if that makes its tiles this much fuller."""
MAX_ENLARGEMENT = 1.15
"""A 20x scanner at 0.55 µm/px may serve a model at 0.5. Anything coarser lacks the detail."""


@dataclass(frozen=True)
class TileGrid:
    coords: Integers
    """Each row is the (x, y) of a tile's top-left corner, in level-0 pixels of the scanned area."""
    shares: Floats
    """This share of each tile is tissue."""
    covered: float
    """This share of all the tissue lies in a tile."""
    tile_width: int
    tile_height: int
    level: int


def require_detail(slide: Slide, tiling: Tiling) -> None:
    if max(slide.scale) > tiling.mpp * MAX_ENLARGEMENT:
        raise TooCoarseError(
            f"At {max(slide.scale):.3g} µm/px it is too coarse for the model, which needs {tiling.mpp:.3g}; "
            "give a scan at higher magnification"
        )


def tile_level(slide: Slide, tiling: Tiling) -> int:
    return slide.level_for(tiling.mpp / max(slide.scale))


def lay_grid(slide: Slide, tiling: Tiling, tissue: Mask, is_region: bool = False) -> TileGrid:
    """Choose tiles, without overlap, that hold enough of `tissue`, which spans the slide at any resolution.

    If it is the user's own region, a tile must lie mostly inside it. A tile may overhang the right or bottom edge.
    """
    width, height = (round(tiling.side_um / mpp) for mpp in slide.scale)
    columns, rows = slide.width / width, slide.height / height
    if columns * rows > MOST_CELLS:
        raise SlideError(f"It spans {columns * rows:,.0f} tiles, over the limit of {MOST_CELLS:,}; check its scale.")
    quarters = _quarters(tissue, columns, rows) * (max(columns, rows) >= 1)
    least = (MIN_REGION_SHARE,) * 2 if is_region else (MIN_TISSUE_SHARE, MIN_FRAGMENT_SHARE)
    is_corner, is_taken = np.zeros(quarters.shape, bool), np.zeros(quarters.shape, bool)
    _tile_pieces(quarters, is_corner, is_taken, *least)
    _tile_pieces(quarters * ~is_taken, is_corner, is_taken, least[0], np.inf)  # Such as a strand on a large piece.
    row, column = np.nonzero(is_corner)
    coords = np.stack([column * width // 2, row * height // 2], axis=1).astype(np.int64)
    shares = _tile_sums(quarters)[row, column]
    covered = min(1.0, float(shares.sum() / max(float(quarters.sum()), 1e-9)))
    return TileGrid(coords, shares, covered, width, height, tile_level(slide, tiling))


def with_overlap(grid: TileGrid, steps: int) -> TileGrid:
    """Add the tiles that start `steps` times along a side and lie wholly on the grid's. They hold no further tissue."""
    sides, span = np.array([grid.tile_width, grid.tile_height]), 2**32
    offsets = np.array([down * span + across for down, across in np.ndindex(steps, steps)])
    corners = (steps * grid.coords / sides).round().astype(np.int64) @ (1, span)
    cells = np.unique(corners[:, None] + offsets)
    cells = cells[np.all([np.isin(cells + offset, cells) for offset in offsets], axis=0)]
    shares = np.zeros(len(cells), np.float32)
    shares[np.searchsorted(cells, corners)] = grid.shares
    return replace(grid, coords=np.stack([cells % span, cells // span], axis=1) * sides // steps, shares=shares)


def _quarters(tissue: Mask, columns: float, rows: float) -> Floats:
    """Return the tissue in each quarter of a tile, as a share of a whole tile, with a spare row and column."""
    sums = np.asarray(cv2.integral(tissue.astype(np.uint8)))
    for tiles in (rows, columns):
        pixels = len(sums) - 1
        edges = np.minimum(np.arange(2 * np.ceil(tiles) + 2) * pixels / tiles / 2, pixels)
        whole = np.minimum(edges.astype(int), pixels - 1)
        at_edges = sums[whole] + (edges - whole)[:, None] * (sums[whole + 1] - sums[whole])
        sums = np.diff(at_edges, axis=0).T * tiles / pixels
    return sums.astype(np.float32)


def _tile_sums(quarters: Floats | Mask) -> Floats:
    """Return the sum over the tile that has its top-left corner at each quarter."""
    padded = np.pad(quarters.astype(np.float32), [(0, 1), (0, 1)])
    return np.asarray(padded[:-1, :-1] + padded[1:, :-1] + padded[:-1, 1:] + padded[1:, 1:])


def _tile_pieces(quarters: Floats, is_corner: Mask, is_taken: Mask, least: float, least_piece: float) -> None:
    """Give each piece of tissue its tiles, the largest piece first. One that fills no tile gets its best."""
    _, labels, boxes, _ = cv2.connectedComponentsWithStats((quarters > TRACE_SHARE / 4).astype(np.uint8))
    areas = np.bincount(labels.ravel().astype(np.intp), quarters.ravel())
    pieces = 1 + np.flatnonzero(areas[1:] >= min(least, least_piece))
    for piece in pieces[np.argsort(-areas[pieces], kind="stable")]:
        x, y, width, height = boxes[piece, :4]
        box = np.s_[max(0, y - 1) // 2 * 2 : y + height + 1, max(0, x - 1) // 2 * 2 : x + width + 1]
        shares = _tile_sums(quarters[box] * (labels[box] == piece)) * (_tile_sums(is_taken[box]) == 0)
        chosen = _on_best_grid(shares) & (shares >= least)
        if not chosen.any() and shares.max() >= least_piece:
            chosen = _on_best_grid(shares) & (shares >= least_piece)
            chosen.flat[shares.argmax()] |= not chosen.any()
        is_corner[box] |= chosen
        is_taken[box] |= _tile_sums(chosen[::-1, ::-1])[::-1, ::-1] > 0


def _on_best_grid(shares: Floats) -> Mask:
    """Mark the corners of whichever grid gathers the tissue into the fullest tiles."""
    grids = [np.s_[down::2, across::2] for down in (0, 1) for across in (0, 1)]
    fullness = [np.square(shares[grid]).sum() / WORTH_MOVING ** (grid[0].start + grid[1].start) for grid in grids]
    corners = np.zeros(shares.shape, bool)
    corners[grids[int(np.argmax(fullness))]] = True
    return corners
