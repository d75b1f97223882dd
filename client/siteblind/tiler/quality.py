"""Quality control: tells whether a tile shows sharp tissue, or why not.

A tile is cut into blocks of about a cell's size, and each is judged by its optical density against the slide's glass.
Tissue has texture at that scale. Pen, and tissue that is far out of focus, have none, whatever their colour.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import cv2
import numpy as np

from siteblind.slides.resampling import resample
from siteblind.tiler.glass import density
from siteblind.types import Floats, Mask, Pixels

JUDGED_MPP, BLOCK_PX = 2.0, 8
"""Tiles are judged at one scale, so that the thresholds hold for every model."""
BLOCKS = (6, 16)
MIN_COLOUR, MIN_DENSITY, PEN_DENSITY, BLACK_DENSITY = 0.02, 0.08, 0.25, 1.6
THINNEST_PEN = 0.6
MIN_TEXTURE, MIN_SHARPNESS = 0.017, 0.3
MIN_DETAIL, FEWEST_DETAILED_BLOCKS = 0.007, 2
"""Detail is a share of the glass's brightness. A tile of smooth matter, such as colloid, has a few sharp specks."""
MIN_STAINED_SHARE, MAX_INK_SHARE, MAX_SMOOTH_SHARE = 0.08, 0.2, 0.9


class Fault(Enum):
    """Why a tile is dropped: the filter's name in results, and whether tissue is lost with the tile."""

    BLANK = "blank", False
    EDGE = "edge", False
    PEN = "ink", False
    INKED_TISSUE = "ink", True
    BLUR = "blur", True
    STAIN = "stain", True
    DAMAGED = "damaged", True
    UNSCANNED = "unscanned", True

    def __init__(self, filter_name: str, loses_tissue: bool) -> None:
        self.filter_name, self.loses_tissue = filter_name, loses_tissue


@dataclass(frozen=True)
class Background:
    """What a slide's tiles are judged against. Pens and tissue are given as optical densities in RGB."""

    glass: Floats
    pens: Sequence[Floats] = ()
    tissue: Floats | None = None


@dataclass(frozen=True)
class _Blocks:
    """`pixels` has the tiles one above the other, and each other array a grid of blocks for each tile."""

    density: Floats
    pixels: Pixels
    is_textured: Mask
    is_detailed: Mask
    sharpness: Floats


def tile_faults(
    tiles: Sequence[Pixels], side_um: float, background: Background, only_blank: bool = False
) -> list[Fault | None]:
    """Judge many tiles at once, because each call on a small array holds the GIL for most of its time."""
    if not tiles:
        return []
    blocks = _measure(tiles, int(np.clip(round(side_um / JUDGED_MPP / BLOCK_PX), *BLOCKS)), background.glass)
    red, green, blue = np.moveaxis(blocks.density, -1, 0)
    densest, palest = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    # Dark lines have coloured fringes, so the denser a block is, the more colour it needs to count as stained.
    is_coloured = densest - palest > np.maximum(MIN_COLOUR, 0.15 * densest)
    is_stained = is_coloured & (blocks.is_textured | (densest > MIN_DENSITY))
    is_shaded = ~is_coloured & (densest > 2 * MIN_DENSITY)
    if only_blank:
        return [None if share >= MIN_STAINED_SHARE else Fault.BLANK for share in _share(is_stained | is_shaded)]

    is_flat = (is_stained | is_shaded) & ~blocks.is_textured
    is_smooth = _with_neighbours(is_flat)
    is_outline = is_smooth & _with_neighbours(densest < MIN_DENSITY)
    has_detail = (blocks.is_detailed & ~is_outline).sum(axis=(1, 2)) >= FEWEST_DETAILED_BLOCKS
    has_detail &= blocks.sharpness >= MIN_SHARPNESS
    is_ink = is_coloured & (red > PEN_DENSITY) & (red > 1.4 * green)  # Neither H nor E is blue or green.
    is_ink |= _under_pens(blocks, background)
    # Blood and muscle are as red as a pen, so other colours count only in a tile that shows nothing sharp.
    is_ink |= (
        _with_neighbours(is_flat & (has_pen_colour(blocks.density) | (green > BLACK_DENSITY)))
        & ~has_detail[:, None, None]
    )
    is_ink &= is_stained | is_shaded
    is_tissue = is_stained & ~is_ink
    is_blurred = (_share(is_tissue & is_smooth) > MAX_SMOOTH_SHARE * _share(is_tissue)) & ~has_detail
    kinds = (is_tissue, is_ink, is_ink & ~is_smooth, is_shaded & ~is_ink)
    measures = zip(is_blurred | (blocks.sharpness < MIN_SHARPNESS), *map(_share, kinds), strict=True)
    return [_fault(*each) for each in measures]


def has_pen_colour(densities: Floats) -> Mask:
    """Tell which densities are unlike a mixture of haematoxylin and eosin, which both absorb green most."""
    red, green, blue = np.moveaxis(densities, -1, 0)
    is_odd = (
        (red > 1.15 * green) | (blue > green) | ((blue > 0.68 * green) & (red < 0.17 * green)) | (red < 0.07 * green)
    )
    colour = np.ptp(densities, axis=-1)
    return np.asarray((is_odd & (colour > PEN_DENSITY)) | ((green > BLACK_DENSITY) & (colour < PEN_DENSITY)))


def _fault(is_blurred: bool, tissue: float, ink: float, inked_tissue: float, shaded: float) -> Fault | None:
    if ink > min(MAX_INK_SHARE, max(tissue, shaded, MIN_STAINED_SHARE / 2)):
        return Fault.INKED_TISSUE if tissue + inked_tissue > MAX_INK_SHARE else Fault.PEN
    if shaded > max(2 * tissue, MIN_STAINED_SHARE / 2):
        return Fault.EDGE
    if tissue < MIN_STAINED_SHARE:
        return Fault.BLANK
    return Fault.BLUR if is_blurred else None


def _under_pens(blocks: _Blocks, background: Background) -> Mask:
    """Mark the blocks that are nowhere paler than one of the slide's pens, and closer to its hue than to tissue's."""
    found = np.zeros(blocks.is_textured.shape, bool)
    if not background.pens or background.tissue is None:
        return found
    lightest = cv2.dilate(blocks.pixels, np.ones((BLOCK_PX, BLOCK_PX), np.uint8), anchor=(0, 0))[::BLOCK_PX, ::BLOCK_PX]
    palest = density(np.asarray(lightest, np.uint8), background.glass).reshape(blocks.density.shape)
    for pen in background.pens:
        toward_pen = pen / np.linalg.norm(pen) - background.tissue / np.linalg.norm(background.tissue)
        found |= (palest >= THINNEST_PEN * pen - MIN_DENSITY).all(axis=-1) & (blocks.density @ toward_pen > 0)
    return found


def _measure(tiles: Sequence[Pixels], count: int, glass: Floats) -> _Blocks:
    def block_means(values: Any) -> Floats:
        means = cv2.resize(values, (count, len(tiles) * count), interpolation=cv2.INTER_AREA)
        return np.reshape(means, (len(tiles), count, count, *values.shape[2:]))

    small = np.vstack([resample(tile, (count * BLOCK_PX,) * 2) for tile in tiles])
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY).astype(np.float32)
    detail, sharpness = np.empty_like(grey), []
    for own, fine in zip(np.split(grey, len(tiles)), np.split(detail, len(tiles)), strict=True):
        soft = cv2.blur(own, (3, 3))
        cv2.absdiff(own, soft, fine)
        # As a ratio of fine to coarse detail, sharpness is the same for pale tissue as for dark.
        sharpness.append(cv2.norm(fine, cv2.NORM_L1) / max(cv2.norm(soft, cv2.blur(own, (9, 9)), cv2.NORM_L1), 1))
    texture, brightness = block_means(detail) / glass.mean(), (block_means(grey) / glass.mean()).clip(0.02, 1)
    is_textured = texture > MIN_TEXTURE * brightness * (0.1 - np.log(brightness))
    return _Blocks(density(block_means(small), glass), small, is_textured, texture > MIN_DETAIL, np.array(sharpness))


def _with_neighbours(blocks: Mask) -> Mask:
    """Widen areas by a block within each tile, because the outline of a smooth area looks like texture."""
    tall = np.pad(blocks, [(0, 0), (0, 1), (0, 0)]).astype(np.uint8)
    widened = cv2.dilate(tall.reshape(-1, tall.shape[2]), np.ones((3, 3), np.uint8))
    return np.asarray(widened.reshape(tall.shape)[:, :-1], bool)


def _share(blocks: Mask) -> Floats:
    return np.asarray(blocks.mean(axis=(1, 2)))
