"""Learns the colours of the pens on a slide from their strokes on bare glass, to know them over tissue too."""

from collections.abc import Callable

import numpy as np

from siteblind.slides.resampling import resample
from siteblind.tiler.glass import density
from siteblind.tiler.quality import PEN_DENSITY, Background, Fault, has_pen_colour
from siteblind.types import Floats, Integers, Mask, Pixels

TRIED_TILES, EVEN = 8, 12
SAME_HUE = 0.995
TYPICAL_TISSUE = np.array([0.45, 0.78, 0.43])


def pen_suspects(overview: Pixels, glass: Floats, cells: Integers) -> Integers:
    """Return the indices of the few tiles most likely to show a stroke. `cells` has their centres on the overview."""
    near = _around(overview, cells)
    unevenness = np.ptp(near, axis=0).max(axis=1)
    suspects = np.flatnonzero(has_pen_colour(density(near.mean(axis=0), glass)) & (unevenness <= EVEN))
    return np.asarray(suspects[unevenness[suspects].argsort(kind="stable")][:TRIED_TILES])


def find_background(
    overview: Pixels,
    glass: Floats,
    cells: Integers,
    suspects: Integers,
    judge: Callable[[int], tuple[Pixels, Fault | None] | None],
) -> Background:
    """`judge` reads one of the `suspects` by its index, and gives its fault."""
    colours, pens = density(_around(overview, cells).mean(axis=0), glass), list[Floats]()
    for index in suspects:
        if not _have_hue(colours[index], pens) and (found := judge(index)) and found[1] == Fault.PEN:
            stroke = density(resample(found[0], (8, 8)), glass).reshape(-1, 3)
            if len(stroke := stroke[has_pen_colour(stroke)]):
                pens.append(np.median(stroke, axis=0))
    others = colours[(colours.max(axis=1) > PEN_DENSITY) & ~_have_hue(colours, pens) & ~has_pen_colour(colours)]
    return Background(glass, pens, np.median(others, axis=0) if len(others) else TYPICAL_TISSUE)


def _around(overview: Pixels, cells: Integers) -> Pixels:
    x, y = cells.T
    return np.stack([overview[(y + down).clip(0, len(overview) - 1), x] for down in (-1, 0, 1)])


def _have_hue(densities: Floats, pens: list[Floats]) -> Mask:
    lengths = np.linalg.norm(densities, axis=-1)
    alike = [densities @ pen > SAME_HUE * lengths * np.linalg.norm(pen) for pen in pens]
    return np.asarray(np.any([np.zeros_like(lengths, bool), *alike], axis=0))
