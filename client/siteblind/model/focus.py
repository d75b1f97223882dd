"""Finds foci, which are groups of tiles that touch at a side or a corner.

A tile's place is its (x, y) in steps of half its side, on which every tile of a slide lies.
"""

import bisect
import math

import cv2
import numpy as np

from siteblind.types import Floats, Integers, Pixels

FOCUS_TILES, SCATTERED_SHARE = 8, 0.25
"""Fewer touching tiles than this are no focus, unless they and their like are this share of the slide."""
DOUBTFUL_LOG_ODDS, CONFIDENT_EXCESS = 2.0, 2.5
"""A focus is confident if its tiles' log-odds exceed the first by the second in all, as one tile of 0.99 does."""


def focus_level(scores: Floats, places: Integers) -> float:
    """Return the highest score that all tiles of some focus reach."""
    order = np.argsort(-scores, kind="stable")[: math.ceil(SCATTERED_SHARE * len(scores))]

    def holds_focus(last: int) -> bool:
        areas = cv2.connectedComponentsWithStats(_drawn(places[order[: last + 1]]))[2][1:, cv2.CC_STAT_AREA]
        return bool(areas.max() >= 4 * FOCUS_TILES)

    return float(scores[order[bisect.bisect_left(range(len(order) - 1), True, key=holds_focus)]])


def has_confident_focus(log_odds: Floats, places: Integers | None) -> bool:
    """Tell whether some touching tiles, however few, are too sure to dismiss. Without places, each stands alone."""
    if not (likely := log_odds > 0).any():
        return False
    excess = (log_odds[likely] - DOUBTFUL_LOG_ODDS).clip(0)
    if places is not None:
        x, y = (places[likely] - places[likely].min(axis=0)).T
        excess = np.bincount(cv2.connectedComponents(_drawn(places[likely]))[1][y, x], excess)
    # A small slide gives chance few tries, so less is asked there.
    return bool(excess.max() >= np.clip((math.log(len(log_odds)) - 1) / 2, 0.5, CONFIDENT_EXCESS))


def largest_focus(places: Integers, tile_size: Floats) -> float:
    """Return the longest straight line across any group of these tiles, in the unit of the tile's width and height."""
    if not len(places):
        return 0.0
    longest, corners = 0.0, np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.int32)
    for outline in cv2.findContours(_drawn(places), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        _, _, width, height = cv2.boundingRect(outline)
        if math.hypot(width * tile_size[0], height * tile_size[1]) / 2 > longest:
            hull = cv2.convexHull((outline + corners).reshape(-1, 2)) * tile_size / 2
            longest = max(longest, float(np.linalg.norm(hull - hull[:, 0], axis=2).max()))
    return longest


def _drawn(places: Integers) -> Pixels:
    x, y = (places - places.min(axis=0)).T
    picture = np.zeros((y.max() + 2, x.max() + 2), np.uint8)
    for down, across in np.ndindex(2, 2):
        picture[y + down, x + across] = 1
    return picture
