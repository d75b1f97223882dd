"""Tells stained tissue from glass."""

import cv2
import numpy as np

from siteblind.aliases import Mask, Pixels
from siteblind.errors import SlideError

MIN_SATURATION = 15
MIN_BRIGHTNESS = 30
"""Saturation means nothing near black."""
DARK_GREY = 50
DARK_SHARE = 0.75
GLASS_GREY = 200
GLASS_SHARE = 0.01


def find_tissue(overview: Pixels) -> Mask:
    """A fixed threshold, because an adaptive one would split a picture that is all tissue, or all glass, in two."""
    _refuse_dark_field(overview)
    _, saturation, brightness = cv2.split(cv2.cvtColor(overview, cv2.COLOR_RGB2HSV))
    stained = (cv2.medianBlur(saturation, 5) > MIN_SATURATION) & (brightness > MIN_BRIGHTNESS)
    return np.asarray(cv2.morphologyEx(stained.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8)), bool)


def _refuse_dark_field(overview: Pixels) -> None:
    grey = np.asarray(cv2.cvtColor(overview, cv2.COLOR_RGB2GRAY))
    if (grey < DARK_GREY).mean() > DARK_SHARE and (grey > GLASS_GREY).mean() < GLASS_SHARE:
        raise SlideError("It is dark like a fluorescence scan, not brightfield; give a brightfield scan.")
