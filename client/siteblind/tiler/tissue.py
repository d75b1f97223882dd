"""Finds where a slide is not glass. It errs toward tissue, as each tile is examined again at full size."""

import cv2
import numpy as np

from siteblind.errors import SlideError
from siteblind.types import Floats, Mask, Pixels

MIN_CHROMA = 7
MIN_SHADE = 25
"""Something without colour, such as black ink or a coverslip's edge, must be this much darker than glass."""
FAT_CELL_UM = 120
UNSCANNED_GREY = 4
DARK_GREY, DARK_SHARE = 50, 0.75
GLASS_GREY, GLASS_SHARE = 170, 0.01
GLASS_MAX_CHROMA = 22
GLASS_MAX_GRAIN = 4
NEUTRAL_GLASS = np.full(3, 240.0)


def glass_colour(overview: Pixels) -> Floats:
    """Return the colour of the bright, smooth, nearly grey areas, or a neutral one for a picture that is all tissue."""
    grey = np.asarray(cv2.cvtColor(overview, cv2.COLOR_RGB2GRAY))
    if (grey < DARK_GREY).mean() > DARK_SHARE and (grey > GLASS_GREY).mean() < GLASS_SHARE:
        raise SlideError("It is dark like a fluorescence scan, not brightfield; give a brightfield scan.")
    grain = cv2.morphologyEx(cv2.blur(grey, (3, 3)), cv2.MORPH_GRADIENT, np.ones((9, 9), np.uint8))
    # Pure white may be padding, whose colour says nothing of the scanner's.
    is_glass = (grey > GLASS_GREY) & (grey < 255) & (grain <= GLASS_MAX_GRAIN) & (chroma(overview) <= GLASS_MAX_CHROMA)
    if is_glass.mean() < GLASS_SHARE:
        return NEUTRAL_GLASS
    sample = overview[is_glass][::7]
    return np.asarray(np.median(sample[sample.sum(axis=1) >= np.median(sample.sum(axis=1))], axis=0))


def balanced(pixels: Pixels, glass: Floats) -> Pixels:
    """Scale the colours as if the glass were white."""
    return np.asarray(cv2.transform(pixels, np.diag(255 / glass)), np.uint8)


def chroma(pixels: Pixels) -> Pixels:
    red, green, blue = cv2.split(pixels)
    return np.asarray(cv2.max(cv2.max(red, green), blue) - cv2.min(cv2.min(red, green), blue), np.uint8)


def find_tissue(overview: Pixels, glass: Floats, um_per_px: float) -> Mask:
    """Follow CLAM's steps (threshold the colour, close the gaps), with a gap the size of a fat cell.

    The threshold is fixed, because an adaptive one would split a picture that is all tissue, or all glass, in two.
    """
    pixels = balanced(np.asarray(cv2.blur(overview, (3, 3)), np.uint8), glass)
    grey = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
    marked = ((chroma(pixels) >= MIN_CHROMA) | (grey < 255 - MIN_SHADE)) & (grey > UNSCANNED_GREY)
    side = round(FAT_CELL_UM / um_per_px) | 1
    return np.asarray(cv2.morphologyEx(marked.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((side, side), np.uint8)), bool)
