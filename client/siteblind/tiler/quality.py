"""Quality control: tells whether a tile shows sharp tissue, or why not."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import cv2
import numpy as np

from siteblind.slides.source import resample
from siteblind.tiler.tissue import UNSCANNED_GREY, balanced, chroma
from siteblind.types import Floats, Integers, Mask, Pixels

Fault: TypeAlias = Literal["blank", "ink", "edge", "blur", "stain", "damaged"]

JUDGED_MPP = 2.0
"""Tiles are judged at one scale, so that the thresholds hold for every model."""
JUDGED_PX = (48, 128)
STAINED_CHROMA = 10
MIN_STAINED_SHARE = 0.02
MAX_INK_SHARE = 0.2
MAX_UNSCANNED_SHARE = 0.1
GREY_OVER_STAIN = 2
MIN_SHARPNESS = 0.3
MIN_CONTRAST = 0.5
MIN_OCCUPIED_SHARE = 0.1


def tile_faults(tiles: Sequence[Pixels], side_um: float, glass: Floats) -> list[Fault | None]:
    """Many tiles are judged as one tall picture, as each call on a small array holds the GIL for most of its time."""
    if not tiles:
        return []
    side = int(np.clip(side_um / JUDGED_MPP, *JUDGED_PX))
    pixels = balanced(np.vstack([resample(tile, (side, side)) for tile in tiles]), glass)
    grey, colour = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.int16), chroma(pixels)
    is_ink = _ink(pixels, grey, colour)
    # Dark lines have coloured fringes, so the darker a pixel is, the more colour it needs to count as stained.
    is_stained = (colour >= STAINED_CHROMA) & (colour >= (255 - grey) // 7)
    kinds = (grey <= UNSCANNED_GREY, is_stained & ~is_ink, is_ink, ~is_stained & ~is_ink & (grey < 215))
    each_tile = (np.s_[top : top + side] for top in range(0, len(pixels), side))
    return [_fault(pixels[rows], is_stained[rows], *(_share(kind[rows]) for kind in kinds)) for rows in each_tile]


def _fault(pixels: Pixels, is_stained: Mask, black: float, stained: float, ink: float, shaded: float) -> Fault | None:
    if black > MAX_UNSCANNED_SHARE:
        return "blank"
    if ink > MAX_INK_SHARE or ink > max(stained, shaded, MIN_STAINED_SHARE):
        return "ink"
    if shaded > max(GREY_OVER_STAIN * stained, MIN_STAINED_SHARE):
        return "edge"
    if stained < MIN_STAINED_SHARE or _occupied(is_stained) < MIN_OCCUPIED_SHARE:
        return "blank"
    return "blur" if sharpness(pixels) < MIN_SHARPNESS else None


def is_unscanned(tile: Pixels) -> bool:
    return bool((tile == tile[0, 0]).all())


def sharpness(pixels: Pixels) -> float:
    """Return the ratio of fine detail to coarse detail, which is the same for pale tissue as for dark."""
    green = pixels[..., 1].astype(np.float32)
    soft, softer = cv2.blur(green, (3, 3)), cv2.blur(green, (9, 9))
    return float(
        cv2.norm(green, soft, cv2.NORM_L1) / max(cv2.norm(soft, softer, cv2.NORM_L1), MIN_CONTRAST * green.size)
    )


def _ink(pixels: Pixels, grey: Integers, colour: Pixels) -> Mask:
    """Haematoxylin and eosin both absorb green most. Blue and green pens absorb red, and a red one blue too."""
    red, green, blue = (channel.astype(np.int16) for channel in cv2.split(pixels))
    return np.asarray(
        ((green - red > 12) & (np.maximum(green, blue) - red > 60))
        | ((green - red > 20) & (green > blue))
        | ((blue - red > 110) & (green >= red))
        | ((red - blue > 150) & (red - green > 150) & (blue - green < 15))
        | ((grey < 60) & (colour < 20))
    )


def _occupied(stained: Mask) -> float:
    """Return the share of an 8 by 8 grid that holds tissue, which is high for fat and low for a speck."""
    return _share(np.asarray(cv2.resize(stained.astype(np.float32), (8, 8), interpolation=cv2.INTER_AREA)) > 0.05)


def _share(mask: Mask) -> float:
    return np.count_nonzero(mask) / mask.size
