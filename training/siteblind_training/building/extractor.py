"""Tiles to features on a served encoder, from slides or from patch files."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from siteblind import metrics
from siteblind.aliases import Floats, Integers, Pixels, Progress
from siteblind.choices import Colour, Stain
from siteblind.errors import SlideError
from siteblind.inference import infer_slide, require_finite
from siteblind.pipeline import map_in_threads
from siteblind.slides.image_source import ImageSource
from siteblind.slides.source import resample
from siteblind.station import Station, Workplace
from siteblind.tiler.colour import Recolour
from siteblind.tiler.job import TilingJob
from siteblind.triton import contract
from siteblind.triton.served import Served
from siteblind_training.building.sources import Source

FIELD_TOLERANCE = 0.03


class Extractor:
    """Keeps to the encoder and engine that it first finds, so that a cohort's features are all alike."""

    def __init__(self, workplace: Workplace) -> None:
        self.workplace, self._version = workplace, workplace.served()
        self.backbone = self._version.backbone

    def of_slide(self, job: TilingJob) -> tuple[Integers, Floats]:
        """Coordinates and features, in the grid's order."""
        found = infer_slide(self.workplace, self._version, job, contract.BACKBONE, [contract.FEATURES])
        if not len(found.coords):
            raise SlideError("It has no usable tissue; check the slide, or give a mask.")
        order = np.lexsort(found.coords.T)
        return found.coords[order], found.arrays[contract.FEATURES][order]

    def of_patches(
        self, patches: list[Source], field: float, colour: Colour, stain: Stain | None
    ) -> tuple[Floats, dict[int, str]]:
        """Features of the sound patches in order, and by line what is wrong with the others."""
        read = partial(_read_patch, field=field, input_px=self.backbone.encoder.input_px, colour=colour, stain=stain)
        patches = [replace(patch, path=patch.path.absolute()) for patch in patches]
        features, faults = self.workplace.call(partial(_infer_patches, self._version, patches, read))
        metrics.count_tiles(len(features), {})
        return features, faults


def _infer_patches(
    version: Served, patches: list[Source], read: Callable[[Source], Pixels], station: Station, progress: Progress
) -> tuple[Floats, dict[int, str]]:
    faults: dict[int, str] = {}

    def read_batch(batch: list[Source]) -> Pixels:
        tiles = []
        for patch in batch:
            try:
                tiles.append(read(patch))
            except SlideError as error:
                faults[patch.line] = str(error)
        return np.array(tiles, np.uint8)

    size = version.backbone.batch_size
    batches = filter(len, map_in_threads(read_batch, (patches[at : at + size] for at in range(0, len(patches), size))))
    features = [np.empty((0, version.backbone.encoder.width), np.float32)]
    for reply in station.connection.stream(contract.BACKBONE, batches, [contract.FEATURES], version):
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
