"""The small picture of a slide on which tissue is found and the heatmap is drawn."""

from itertools import pairwise, product

import numpy as np

from siteblind.aliases import Pixels
from siteblind.pipeline import map_in_threads
from siteblind.slides.slide import Slide
from siteblind.slides.source import Box

LONGEST_SIDE_PX = 2048
BLOCK_PX = 2048


def read_overview(slide: Slide) -> Pixels:
    """Read in blocks, so that a slide without a pyramid takes no more memory than one with."""
    shrink = max(1.0, max(slide.width, slide.height) / LONGEST_SIDE_PX)
    level = slide.level_for(2 * shrink if shrink > 2 else shrink)  # Half the size will do if it saves a finer level.
    downsample = slide.source.levels[level].downsample
    shrink = max(shrink, downsample)
    width, height = max(1, round(slide.width / shrink)), max(1, round(slide.height / shrink))
    step = max(1, int(BLOCK_PX * downsample / shrink))
    overview = np.empty((height, width, 3), np.uint8)

    def fill(block: tuple[tuple[int, int], tuple[int, int]]) -> None:
        (top, bottom), (left, right) = block
        x, x_end = (edge * slide.width // width for edge in (left, right))
        y, y_end = (edge * slide.height // height for edge in (top, bottom))
        box = Box(x, y, x_end - x, y_end - y)
        overview[top:bottom, left:right] = slide.read(box, level, (right - left, bottom - top))

    blocks = product(pairwise([*range(0, height, step), height]), pairwise([*range(0, width, step), width]))
    list(map_in_threads(fill, blocks))
    return overview
