"""Carries out a `PatchJob`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from siteblind._util.concurrency import map_in_threads
from siteblind.errors import SlideError
from siteblind.slides.image_source import ImageSource
from siteblind.slides.resampling import resample
from siteblind.tiler.colour import Recolour
from siteblind.tiler.job import Batching, PatchJob, TileBatch
from siteblind.tiler.stain import count_hues, hue_samples
from siteblind.types import Pixels

SIDE_TOLERANCE = 0.03
USUAL_GLASS = np.full(3, 240.0)


def read_patches(job: PatchJob, batching: Batching) -> Iterator[TileBatch]:
    def read_batch(start: int) -> TileBatch:
        tiles, errors = {}, {}
        for index, (path, mpp) in enumerate(job.patches[start : start + batching.size], start):
            try:
                tiles[index, 0] = _read_patch(path, mpp, job, batching.input_px)
            except SlideError as error:
                errors[index] = str(error)
        # Stain normalisation makes everything look like H&E, so it leaves nothing to count.
        hues = count_hues([] if job.stain else list(map(hue_samples, tiles.values())), USUAL_GLASS)
        pixels = np.array(list(tiles.values()), np.uint8)
        return TileBatch(np.array(list(tiles), np.int64), pixels, Counter(), errors, hues=hues)

    return map_in_threads(read_batch, range(0, len(job.patches), batching.size))


def _read_patch(patch: Path | Pixels, mpp: float | None, job: PatchJob, input_px: int) -> Pixels:
    picture = ImageSource(patch) if isinstance(patch, Path) else None
    height, width, _ = (pixels := picture.pixels if picture else np.asarray(patch)).shape
    if height != width:
        raise SlideError(f"The patch is {width} by {height} px; give square patches.")
    if job.side and abs(height * (mpp or 1) / job.side - 1) > SIDE_TOLERANCE:
        raise SlideError("The patch shows another field of view than the first; cut all alike.")
    tile = Recolour(picture, job.colour, job.stain)(resample(pixels, (input_px, input_px)))
    if tile is None:
        raise SlideError("The patch has too little stain to normalise; leave it out.")
    return tile
