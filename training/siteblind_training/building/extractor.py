"""Tiles to features on a served encoder, from slides or from patch files."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from siteblind.aliases import Floats, Integers, Pixels
from siteblind.card import Tiling
from siteblind.choices import Colour, Stain
from siteblind.errors import SlideError
from siteblind.inference import infer_slide, require_finite
from siteblind.pipeline import map_in_threads
from siteblind.slides.image_source import ImageSource
from siteblind.slides.slide import resample
from siteblind.tiler.colour import Recolour
from siteblind.tiler.job import TilingJob
from siteblind.tiler.process import Tilers
from siteblind.triton import contract
from siteblind.triton.connection import Connection
from siteblind_training.building.sources import Source

FIELD_TOLERANCE = 0.03


class Extractor:
    def __init__(self, connection: Connection) -> None:
        self._connection, self.backbone = connection, connection.backbone()

    def job(self, source: Source, tiling: Tiling, sample: int | None, seed: int) -> TilingJob:
        size = (self.backbone.encoder.input_px, self.backbone.batch_size)
        return TilingJob(source.path, tiling, *size, source.mpp, source.mask, sample, seed)

    def of_slide(self, tiler: Tilers, job: TilingJob) -> tuple[Integers, Floats]:
        """Coordinates and features, in the grid's order."""
        job = replace(job, input_px=self.backbone.encoder.input_px, batch_size=self.backbone.batch_size)
        found = infer_slide(tiler, self._connection, job, contract.BACKBONE, [contract.FEATURES])
        if not len(found.coords):
            raise SlideError("It has no usable tissue; check the slide, or give a mask.")
        order = np.lexsort(found.coords.T)
        return found.coords[order], found.arrays[contract.FEATURES][order]

    def of_patches(
        self, patches: list[Source], field: float, colour: Colour, stain: Stain | None
    ) -> tuple[Floats, dict[int, str]]:
        """Features of the sound patches in order, and by line what is wrong with the others."""
        faults: dict[int, str] = {}

        def read(batch: list[Source]) -> Pixels:
            tiles = []
            for patch in batch:
                try:
                    tiles.append(_read_patch(patch, field, self.backbone.encoder.input_px, colour, stain))
                except SlideError as error:
                    faults[patch.line] = str(error)
            return np.array(tiles, np.uint8)

        size = self.backbone.batch_size
        batches = filter(len, map_in_threads(read, (patches[at : at + size] for at in range(0, len(patches), size))))
        features = [np.empty((0, self.backbone.encoder.width), np.float32)]
        for reply in self._connection.stream(contract.BACKBONE, batches, [contract.FEATURES]):
            require_finite(reply)
            features.append(reply[contract.FEATURES])
        return np.concatenate(features), faults


def first_patch(patches: list[Source]) -> tuple[int, float | None]:
    """The size and scale of the first that can be read, whose field of view all must share."""
    for patch in patches:
        with suppress(SlideError):
            return len(ImageSource(patch.path).pixels), patch.mpp
    raise SlideError("No patch can be read; give colour pictures.")


def _read_patch(patch: Source, field: float, input_px: int, colour: Colour, stain: Stain | None) -> Pixels:
    picture = ImageSource(patch.path)
    height, width, _ = picture.pixels.shape
    if height != width:
        raise SlideError(f"The patch is {width} by {height} px; give square patches.")
    if abs(height * (patch.mpp or 1) / field - 1) > FIELD_TOLERANCE:
        raise SlideError("The patch shows another field of view than the first; cut all alike.")
    tile = Recolour(picture, colour, stain)(resample(picture.pixels, (input_px, input_px)))
    if tile is None:
        raise SlideError("The patch has too little stain to normalise; leave it out.")
    return tile
