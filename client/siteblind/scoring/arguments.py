"""Checks what a Python program hands to `Scorer`."""

import math
import os
from numbers import Integral, Real
from typing import Any

import numpy as np

from siteblind.errors import SiteblindError
from siteblind.model.card import Tiling
from siteblind.slides.dicom.location import Location
from siteblind.tiler.patches import SIDE_TOLERANCE
from siteblind.types import Pixels

MOST_OVERLAP = 0.75


def steps_for(overlap: float) -> int:
    """Return how many times a tile starts along the side of one: 1, 2 or 4, whichever first gives this overlap."""
    if not 0 <= overlap <= MOST_OVERLAP:
        raise SiteblindError(f"`overlap=` is a share of a tile's side; give one between 0 and {MOST_OVERLAP}.")
    return int(2 ** math.ceil(-math.log2(1 - overlap)))


def require_types(slide: object, **options: Any) -> None:
    if not isinstance(slide, Location | str | os.PathLike):
        raise TypeError(f"Expected a slide's path, not {type(slide).__name__}; for pixels, use `score_tiles`.")
    kinds: dict[str, Any] = {"mpp": Real, "overlap": Real, "scene": Integral, "site": str, "mask": str | os.PathLike}
    for name, value in options.items():
        if value is not None and not isinstance(value, kinds[name]):
            raise TypeError(f"`{name}` cannot be of type {type(value).__name__}.")


def checked_tiles(tiles: Any, mpp: float | None, tiling: Tiling, input_px: int) -> Pixels:
    """Return the tiles as an array, if they show the model's field of view as far as can be told."""
    pixels = np.asarray(tiles)
    if pixels.dtype != np.uint8:
        raise TypeError(f"Expected tiles as uint8 RGB from 0 to 255, not {pixels.dtype}.")
    if pixels.ndim != 4 or pixels.shape[3] != 3 or pixels.shape[1] != pixels.shape[2] or not pixels.size:
        raise ValueError(f"Expected square tiles in the shape (count, side, side, 3), not {pixels.shape}.")
    side = pixels.shape[1]
    fits = side in (tiling.tile_px, input_px) if mpp is None else abs(side * mpp / tiling.side_um - 1) <= SIDE_TOLERANCE
    if not fits:
        raise ValueError(
            f"The model takes tiles of {tiling.side_um:.0f} µm, such as {tiling.tile_px} px at {tiling.mpp:g} µm/px; "
            "cut them so, and for another number of pixels give their `mpp=`."
        )
    return pixels
