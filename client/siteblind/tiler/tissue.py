"""Finds where a slide is not glass. It errs toward tissue, as each tile is examined again at full size."""

import cv2
import numpy as np

from siteblind.types import Floats, Mask, Pixels

MIN_CHROMA = 7
MIN_SHADE = 25
"""Something without colour, such as black ink or a coverslip's edge, must be this much darker than glass."""
FINEST_UM, FAT_CELL_UM = 4, 120
SPECK_UM2 = 400
"""Anything smaller is dust or a loose cell. Closing the gaps to it would take in the glass between."""


def find_tissue(overview: Pixels, glass: Floats, um_per_px: float) -> Mask:
    """Follow CLAM's steps (threshold the colour, close the gaps), with a gap the size of a fat cell.

    The threshold is a fixed step from the glass. An adaptive one would split a picture of tissue alone in two.
    """
    size, step = overview.shape[1::-1], max(1, min(round(FINEST_UM / um_per_px), *overview.shape[:2]))
    smoothed, um_per_px = (
        cv2.blur(overview, (2 * step + 1,) * 2)[step // 2 :: step, step // 2 :: step],
        um_per_px * step,
    )
    pixels = cv2.transform(smoothed, np.diag(255 / glass))  # The glass is now white.
    red, green, blue = cv2.split(pixels)
    darkest, lightest = cv2.min(cv2.min(red, green), blue), cv2.max(cv2.max(red, green), blue)
    marked = (cv2.subtract(lightest, darkest) >= MIN_CHROMA) | (lightest < 255 - MIN_SHADE)
    if um_per_px**2 < SPECK_UM2:
        _, labels, pieces, _ = cv2.connectedComponentsWithStats(marked.astype(np.uint8))
        marked &= (pieces[:, cv2.CC_STAT_AREA] * um_per_px**2 >= SPECK_UM2).take(np.asarray(labels, np.intp))
    side = round(FAT_CELL_UM / um_per_px) | 1
    closed = cv2.morphologyEx(marked.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((side, side), np.uint8))
    return np.asarray(cv2.resize(closed, size, interpolation=cv2.INTER_NEAREST_EXACT), bool)
