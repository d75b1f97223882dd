"""Draws real tiles for the parity gate. They stay in memory."""

import logging
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from siteblind.errors import SlideError
from siteblind.model.card import Tiling
from siteblind.scoring.runner import Sample
from siteblind.slides.discovery import slide_name
from siteblind.tiler.job import Batching, PatchJob, TileBatch, TilingJob
from siteblind.tiler.pool import TilerPool
from siteblind.types import Pixels

log = logging.getLogger(__name__)

FEWEST_TILES, MOST_TILES, MOST_SLIDES = 32, 64, 8


def sample_tiles(samples: Sequence[Sample], tiling: Tiling, input_px: int, explain: bool = False) -> Pixels:
    """Draw equal shares from slides or patches all along the list. With `explain`, a slide that fails is named."""
    slides, patches = ([each for each in samples if each.is_patch == kind] for kind in (False, True))
    slides, patches = (
        each[:: -(-len(each) // most) or 1] for each, most in ((slides, MOST_SLIDES), (patches, MOST_TILES))
    )
    jobs: list[TilingJob | PatchJob] = [
        TilingJob(each.path.absolute(), tiling, each.mpp, scene=each.scene, sample=MOST_TILES // len(slides))
        for each in slides
    ]
    jobs += [PatchJob([(each.path, None) for each in patches], None, tiling.colour, tiling.stain)] if patches else []
    tiles = list[Pixels]()
    with closing(TilerPool()) as tilers:
        for index, job in enumerate(jobs):
            try:
                answers = list(tilers.run(job, Batching(input_px, size=8)))
            except SlideError as error:
                if explain:
                    log.warning("%s is left out. %s", slide_name(slides[index].path), error)
            else:
                tiles += [tile for answer in answers if isinstance(answer, TileBatch) for tile in answer.pixels]
    return np.array(tiles, np.uint8)
