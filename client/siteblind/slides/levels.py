"""Works out how the images in a file relate: which are coarser levels of another, and by what factor."""

import math
from dataclasses import replace

import numpy as np

from siteblind.slides.resampling import resample
from siteblind.slides.source import Box, DamageError
from siteblind.slides.stored_tiles import Pyramid, StoredLevel
from siteblind.types import Mask, Pixels

SAME_SPACING, ROUNDED_SPACING, EXACT_SPACING = 1.02, 0.1, 1e-3
MOST_PADDING_PX = 1024
PROBES, COMPARED, PROBE_PX, FINE_PROBE_PX, PROBE_CELLS = 20, 6, 256, 2048, 4
SAME_PICTURE = 12
"""Two levels of one picture differ by less than this in the mean colour of a cell."""


def downsample_of(level: StoredLevel, base: StoredLevel, stated: float | None) -> float | None:
    """Return a level's downsample, or None if it is in doubt. `stated` is the ratio of the two spacings.

    Sizes alone mislead, because files round them and some pad each level to whole tiles.
    """
    ratio = max(base.width, base.height) / max(level.width, level.height)
    whole = round(ratio) if ratio >= 1.5 and _spare_px(level, base, round(ratio)) <= 1 else None
    if stated and stated > SAME_SPACING:  # Some writers repeat the finest level's spacing on every level.
        if whole and abs(stated / whole - 1) < ROUNDED_SPACING:
            return whole
        stated = round(stated) if abs(round(stated) / stated - 1) < EXACT_SPACING else stated
        if _spare_px(level, base, stated) <= max(level.tile_width, level.tile_height, MOST_PADDING_PX):
            return stated
        return None
    if whole:
        return whole
    padded = [2**power for power in range(1, 12) if _is_padded(level, base, 2**power)]
    if padded:
        return padded[0] if len(padded) == 1 else None
    return ratio if ratio > 1 and _spare_px(level, base, ratio) <= 2 else None


def shows_same(finer: StoredLevel, coarser: StoredLevel) -> bool:
    """Compare two images where the coarser shows most, if a file does not say whether they are levels or scans."""
    fine, coarse = (Pyramid(None, [replace(each, downsample=1)]) for each in (finer, coarser))
    ratio = coarser.downsample / finer.downsample
    sides = [min(coarser.width, int(finer.width / ratio)), min(coarser.height, int(finer.height / ratio))]
    width, height = (max(1, min(side, PROBE_PX, int(FINE_PROBE_PX / ratio))) for side in sides)
    lefts, tops = (
        np.unique(np.linspace(0, max(0, room), PROBES, dtype=int)) for room in np.subtract(sides, (width, height))
    )
    coarse.expect(0, boxes := [Box(x, y, width, height) for y in tops.tolist() for x in lefts.tolist()])
    seen = {box: cells for box in boxes if (cells := _cells(coarse, box)) is not None}
    for box in sorted(seen, key=lambda box: -seen[box].std())[:COMPARED]:
        cells = _cells(fine, Box(*(int(value * ratio) for value in box)))
        if cells is not None and np.abs(cells.astype(int) - seen[box]).mean() > SAME_PICTURE:
            return False
    return True


def with_finer_tiles(level: StoredLevel, finer: StoredLevel, replaced: Mask) -> StoredLevel:
    """Return the level with the tiles marked in `replaced` drawn from the finer one."""
    source, ratio = Pyramid(None, [replace(finer, downsample=1)]), level.downsample / finer.downsample

    def decode(column: int, row: int, reduction: int) -> Pixels | None:
        if not replaced[row, column]:
            return level.decode(column, row, reduction)
        x, y = round(column * level.tile_width * ratio), round(row * level.tile_height * ratio)
        whole = np.full((round(level.tile_height * ratio), round(level.tile_width * ratio), 3), 255, np.uint8)
        height, width = min(len(whole), finer.height - y), min(whole.shape[1], finer.width - x)
        if height > 0 and width > 0:
            whole[:height, :width] = source.read(0, Box(x, y, width, height))
        return resample(whole, (level.tile_width // reduction, level.tile_height // reduction))

    return replace(level, decode=decode) if replaced.any() else level


def _cells(pyramid: Pyramid, box: Box) -> Pixels | None:
    try:
        return resample(pyramid.read(0, box), (PROBE_CELLS, PROBE_CELLS))
    except DamageError:
        return None


def _spare_px(level: StoredLevel, base: StoredLevel, downsample: float) -> float:
    """Return by how many pixels a level is larger than it needs to be, which is infinite if it is too small."""
    spare = (level.width - base.width / downsample, level.height - base.height / downsample)
    return max(map(abs, spare)) if min(spare) >= -2 else math.inf


def _is_padded(level: StoredLevel, base: StoredLevel, downsample: int) -> bool:
    sides = (level.width, base.width, level.tile_width), (level.height, base.height, level.tile_height)
    return all(side == math.ceil(full / downsample / tile) * tile for side, full, tile in sides)
