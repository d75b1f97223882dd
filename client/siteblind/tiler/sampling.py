"""A sample of tiles from several slides."""

import logging
from contextlib import closing
from pathlib import Path

import numpy as np

from siteblind.aliases import Pixels
from siteblind.card import Tiling
from siteblind.errors import SlideError
from siteblind.slides.discovery import slide_name
from siteblind.tiler.job import Batching, TileBatch, TilingJob
from siteblind.tiler.process import Tilers

log = logging.getLogger(__name__)

BATCH_SIZE = 8


def sample_tiles(slides: list[Path], count: int, tiling: Tiling, input_px: int, mpp: float | None) -> Pixels:
    """Up to `count`, in equal shares. A slide that fails is named and left out."""
    slides, tiles = slides[:count], list[Pixels]()
    with closing(Tilers()) as tilers:
        for path in slides:
            job = TilingJob(path.absolute(), tiling, mpp, sample=count // len(slides))
            try:
                answers = list(tilers.run(job, Batching(input_px, BATCH_SIZE)))
            except SlideError as error:
                log.warning("%s is left out. %s", slide_name(path), error)
            else:
                tiles += [tile for answer in answers if isinstance(answer, TileBatch) for tile in answer.pixels]
    return np.array(tiles, np.uint8)
