"""Learns the colours of the pens on a slide from their strokes on bare glass, to know them over tissue too."""

from collections.abc import Callable

import numpy as np

from siteblind.slides.source import resample
from siteblind.tiler.glass import density
from siteblind.tiler.quality import PEN_DENSITY, Background, Fault, has_pen_colour
from siteblind.types import Floats, Integers, Mask, Pixels

TRIED_TILES, EVEN = 8, 12
SAME_HUE = 0.995
TYPICAL_TISSUE = np.array([0.45, 0.78, 0.43])


def find_background(
    overview: Pixels, glass: Floats, cells: Integers, judge: Callable[[int], tuple[Pixels, Fault | None] | None]
) -> Background:
    """`cells` holds each tile's centre on the overview, and `judge` reads a tile by its index and gives its fault."""
    x, y = cells.T
    near = np.stack([overview[(y + down).clip(0, len(overview) - 1), x] for down in (-1, 0, 1)])
    colours = density(near.mean(axis=0), glass)
    unevenness = np.ptp(near, axis=0).max(axis=1)
    suspects = np.flatnonzero(has_pen_colour(colours) & (unevenness <= EVEN))
    pens: list[Floats] = []
    for index in suspects[unevenness[suspects].argsort(kind="stable")][:TRIED_TILES]:
        if not _have_hue(colours[index], pens) and (found := judge(index)) and found[1] == Fault.PEN:
            stroke = density(resample(found[0], (8, 8)), glass).reshape(-1, 3)
            if len(stroke := stroke[has_pen_colour(stroke)]):
                pens.append(np.median(stroke, axis=0))
    others = colours[(colours.max(axis=1) > PEN_DENSITY) & ~_have_hue(colours, pens) & ~has_pen_colour(colours)]
    return Background(glass, pens, np.median(others, axis=0) if len(others) else TYPICAL_TISSUE)


def _have_hue(densities: Floats, pens: list[Floats]) -> Mask:
    lengths = np.linalg.norm(densities, axis=-1)
    alike = [densities @ pen > SAME_HUE * lengths * np.linalg.norm(pen) for pen in pens]
    return np.asarray(np.any([np.zeros_like(lengths, bool), *alike], axis=0))
