"""Tells H&E from other stains by the hue of the tissue, which stays the same however pale or dark it is."""

from collections import Counter

import numpy as np

from siteblind.errors import StainError
from siteblind.model.choices import H_AND_E, OTHER_STAIN
from siteblind.tiler.glass import density
from siteblind.types import Floats, Pixels

SAMPLES_PER_SIDE = 12
LEAST_COLOUR, DENSITIES = 0.04, (0.1, 2.5)
"""A pixel's hue means nothing if it is nearly grey, nearly glass or nearly black."""
EOSIN_IN = np.linalg.inv([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])[:, 1]
"""This unmixes eosin from haematoxylin and DAB, with the colours of Ruifrok and Johnston (2001)."""
EOSIN_SHARE, EOSIN_DENSITY = 0.06, 0.015
"""A pixel has eosin if that makes up this much of its green density, and more than noise does."""
FEWEST_PIXELS, LEAST_EOSIN, MOST_BROWN = 50, 0.04, 0.3


def hue_samples(tile: Pixels) -> Pixels:
    step = max(1, len(tile) // SAMPLES_PER_SIDE)
    return tile[::step, ::step]


def count_hues(samples: list[Pixels], glass: Floats) -> Counter[str]:
    """Count the pixels that are stained, those with eosin, and those as brown as DAB."""
    red, green, blue = density(np.array(samples, np.uint8).reshape(-1, 3), glass).T
    densest, palest = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    is_stained = (densest - palest > LEAST_COLOUR) & (densest > DENSITIES[0]) & (densest < DENSITIES[1])
    has_eosin = np.stack([red, green, blue], axis=1) @ EOSIN_IN > np.maximum(EOSIN_SHARE * green, EOSIN_DENSITY)
    kinds = {"stained": True, "eosin": has_eosin, "brown": (blue > green) & (green > red)}
    return Counter({kind: int(np.count_nonzero(is_stained & is_kind)) for kind, is_kind in kinds.items()})


def is_clearly_other(hues: Counter[str]) -> bool:
    stained, eosin = hues["stained"], hues["eosin"]
    return stained >= FEWEST_PIXELS and (
        eosin < LEAST_EOSIN * stained or hues["brown"] > max(eosin, MOST_BROWN * stained)
    )


def require_stated_stain(wanted: str | None, stated: str | None) -> None:
    if wanted and stated and stated != (H_AND_E if wanted == H_AND_E else OTHER_STAIN):
        named = "H&E" if stated == H_AND_E else "a stain other than H&E"
        raise StainError(f"Its header names {named}, and the model's stain is {wanted}; use a model for its stain.")


def require_hues(wanted: str | None, hues: Counter[str]) -> None:
    if wanted == H_AND_E and is_clearly_other(hues):
        raise StainError(
            "Its tissue has the colours of a stain other than H&E, such as an immunostain, and the model's stain is "
            "H&E; use a model for its stain."
        )
