"""The small picture of a slide on which tissue is found and the heatmap is drawn."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from siteblind._util.concurrency import map_in_threads
from siteblind.errors import SlideError
from siteblind.slides.slide import Slide
from siteblind.slides.source import Box, DamageError
from siteblind.slides.stored_tiles import WHOLLY_CACHED_PX
from siteblind.types import Mask, Pixels

LONGEST_SIDE_PX = 2048
BLOCK_PX = 1024
SMALLEST_BLOCK_PX = 128
MOST_PIXELS = 2**32
HOPELESS_SHARE = 0.25

type Block = tuple[tuple[int, int], tuple[int, int]]
"""A block is its top and bottom, then its left and right, in the overview's pixels."""


@dataclass(frozen=True)
class Overview:
    pixels: Pixels
    unreadable: Mask
    """This marks where the level is damaged, so that only the tiles themselves can tell what is there."""


def read_overview(slide: Slide, alive: Callable[[], None] = lambda: None, tile_level: int | None = None) -> Overview:
    """Read in blocks, so that a slide without a pyramid takes no more memory than one with.

    If the tiles will come from the same stored level, and that fits the cache, it is decoded once for both.
    """
    shrink = max(1.0, max(slide.width, slide.height) / LONGEST_SIDE_PX)
    level = slide.level_for(2 * shrink if shrink > 2 else shrink)  # Half the size will do if it saves a finer level.
    if tile_level is not None and tile_level < level:
        finer = slide.source.levels[tile_level]
        is_same = finer.stored == slide.source.levels[level].stored
        level = tile_level if is_same and finer.width * finer.height <= WHOLLY_CACHED_PX else level
    source = slide.source.levels[level]
    if slide.width * slide.height > MOST_PIXELS * source.downsample**2:
        raise SlideError(f"It claims {slide.width:,} by {slide.height:,} px and has no pyramid; save it with one.")
    shrink = max(shrink, source.downsample)
    width, height = max(1, round(slide.width / shrink)), max(1, round(slide.height / shrink))
    overview = Overview(np.full((height, width, 3), 255, np.uint8), np.zeros((height, width), bool))
    step, smallest = (max(1, int(side * source.downsample / shrink)) for side in (BLOCK_PX, SMALLEST_BLOCK_PX))

    def box_of(block: Block) -> Box:
        y, y_end = (edge * slide.height // height for edge in block[0])
        x, x_end = (edge * slide.width // width for edge in block[1])
        return Box(x, y, x_end - x, y_end - y)

    def fill(block: Block) -> int:
        """Read a block into the overview, and return how many of its pixels were unreadable."""
        (top, bottom), (left, right) = block
        try:
            pixels = slide.read(box_of(block), level, (right - left, bottom - top))
        except DamageError:
            if (side := max(bottom - top, right - left)) > smallest:
                return sum(map(fill, _blocks(top, bottom, left, right, -(-side // 2))))
            overview.unreadable[top:bottom, left:right] = True
            return (bottom - top) * (right - left)
        overview.pixels[top:bottom, left:right] = pixels
        return 0

    lost, blocks = 0, _blocks(0, height, 0, width, step)
    slide.expect(map(box_of, blocks), level)
    for count in map_in_threads(fill, blocks):
        alive()
        if (lost := lost + count) > HOPELESS_SHARE * width * height:
            raise SlideError("Much of it is damaged and cannot be decoded; copy or scan it again.")
    return overview


def _blocks(top: int, bottom: int, left: int, right: int, step: int) -> list[Block]:
    return list(product(pairwise([*range(top, bottom, step), bottom]), pairwise([*range(left, right, step), right])))
