"""Finds the colour of a slide's own glass. Everything else is judged in optical density against it."""

import math

import cv2
import numpy as np

from siteblind.errors import SlideError
from siteblind.types import Floats, Pixels

UNSCANNED_GREY = 4
DARK_GREY, DARK_SHARE, LIT_GREY, LIT_SHARE = 50, 0.75, 80, 0.3
LEAST_SHARE = 0.01
MOST_GRAIN = 4
MOST_TINT = 0.35
"""The channels of tinted glass differ by at most this much, in optical density."""
STAIN_TINT, SAME_GREY = 0.03, 12
FLAT_SHARE, LIT_CHANNEL, BRIGHT_CHANNEL = 0.1, 100, 200
"""Glass in the wrong colour space is lighter than pen or colloid, which can be as even."""


def glass_colour(overview: Pixels) -> Floats:
    """Return the colour of the brightest smooth area, however dim or tinted, or a neutral one if there is none."""
    grey = np.asarray(cv2.cvtColor(overview, cv2.COLOR_RGB2GRAY), np.uint8)
    _require_brightfield(grey)
    grain = cv2.morphologyEx(cv2.blur(grey, (3, 3)), cv2.MORPH_GRADIENT, np.ones((9, 9), np.uint8))
    step = max(1, round(math.sqrt(grey.size) / 250))
    pixels, grey, grain = overview[::step, ::step], grey[::step, ::step], grain[::step, ::step]
    # Pure white and black may be padding, whose colour says nothing of the scanner's.
    is_scanned = (grey > UNSCANNED_GREY) & (grey < 255)
    least = max(1, round(LEAST_SHARE * is_scanned.sum()))
    smooth = pixels[is_scanned & (grey > LIT_GREY) & (grain <= MOST_GRAIN)].astype(np.float64).clip(1)
    is_pale = np.ptp(np.log(smooth), axis=1) <= MOST_TINT
    has_white = ((grey == 255) & (grain <= MOST_GRAIN)).sum() >= least
    top = np.sort(grey[is_scanned])[-least] if is_scanned.any() else 255
    if is_pale.sum() >= least:
        glass = _brightest(smooth[is_pale], least)
        # Beside white, a smooth area in the colours of H&E is pale tissue. Nothing is much brighter than glass.
        is_tissue = has_white and np.log(glass[[0, 2]].min() / glass[1]) > STAIN_TINT
        if not is_tissue and (glass.max() + 2 * SAME_GREY >= top or not has_white) and glass.max() + 60 >= top:
            return glass
    if not has_white and is_pale.sum() < least:
        vivid = smooth[~is_pale & (smooth.min(axis=1) > LIT_CHANNEL) & (smooth.max(axis=1) > BRIGHT_CHANNEL)]
        _require_no_coloured_ground(vivid, int(is_scanned.sum()))
    return np.full(3, 255.0 if has_white else min(240.0, top + 2.0 * SAME_GREY))


def density(pixels: Pixels | Floats, glass: Floats) -> Floats:
    """Return the optical density, which is 0 for glass and adds up where stains overlap."""
    return np.asarray(-np.log(np.clip(pixels / glass, UNSCANNED_GREY / 255, 1), dtype=np.float32))


def without_padding(pixels: Pixels, glass: Floats) -> Pixels:
    """Put glass in place of the black that converters fill in around a scan, and of its fringe from compression."""
    sample = pixels[::8, ::8]
    if (sample[..., 0] | sample[..., 2]).min() > 2 * UNSCANNED_GREY:  # This quick look settles most tiles.
        return pixels
    is_black = cv2.inRange(pixels, np.zeros(3), np.full(3, UNSCANNED_GREY, float))
    if not cv2.countNonZero(core := cv2.erode(is_black, np.ones((5, 5), np.uint8))):
        return pixels
    is_padding = cv2.dilate(core, np.ones((9, 9), np.uint8))
    return np.where(is_padding[..., None], glass.round().astype(np.uint8), pixels)


def _brightest(colours: Floats, least: int) -> Floats:
    level = colours.mean(axis=1)
    return np.asarray(np.median(colours[level >= np.sort(level)[-least] - SAME_GREY], axis=0))


def _require_brightfield(grey: Pixels) -> None:
    """A biopsy on a black canvas is dark too, but what is not black in it is mostly lit."""
    if (grey < DARK_GREY).mean() > DARK_SHARE:
        lit = cv2.erode((grey > LIT_GREY).astype(np.uint8), np.ones((9, 9), np.uint8))
        if np.count_nonzero(lit) <= LIT_SHARE * np.count_nonzero(grey > UNSCANNED_GREY):
            raise SlideError("It is dark like a fluorescence scan, not brightfield; give a brightfield scan.")


def _require_no_coloured_ground(vivid: Floats, scanned: int) -> None:
    """Pixels that are decoded in the wrong colour space have a large, even background in a vivid colour."""
    if len(vivid) and (np.abs(vivid - np.median(vivid, axis=0)).max(axis=1) <= MOST_GRAIN).sum() > FLAT_SHARE * scanned:
        raise SlideError(
            "No brightfield slide has the colour of its background, so its colour tags may be wrong; export it again."
        )
