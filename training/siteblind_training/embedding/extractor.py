"""Tiles to features on a served encoder, from slides or from patch files."""

import numpy as np

from siteblind.errors import DecoderError, SlideError
from siteblind.model.card import Tiling
from siteblind.scoring.runner import Runner, RunOutputs, RunRequest
from siteblind.tiler.job import PatchJob, TilingJob
from siteblind.triton import contract
from siteblind.types import Floats, Integers
from siteblind_training.embedding.sources import Source


class Extractor:
    """Keeps to the encoder and engine that it first finds, so that a cohort's features are all alike."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self._version = runner, runner.version()
        self.backbone = self._version.backbone

    def of_slide(self, job: TilingJob) -> tuple[Integers, Floats]:
        """Return the tiles' coordinates and features, in the grid's order."""
        found = self._run(job)
        if not len(found.coords):
            raise SlideError("It has no usable tissue; check the slide, or give a mask.")
        order = np.lexsort(found.coords.T)
        return found.coords[order], found.arrays[contract.FEATURES][order]

    def of_patches(self, patches: list[Source], side: float, tiling: Tiling) -> tuple[Floats, dict[int, str]]:
        """Return the features of the sound patches in order, and by line what is wrong with the others."""
        try:
            found = self._run(PatchJob([(each.path, each.mpp) for each in patches], side, tiling.colour, tiling.stain))
        except DecoderError as error:
            return np.empty(0), {each.line: f"{error} The cause may be a neighbouring patch." for each in patches}
        features = found.arrays.get(contract.FEATURES, np.empty(0))
        return features, {patches[index].line: error for index, error in found.errors.items()}

    def _run(self, job: TilingJob | PatchJob) -> RunOutputs:
        return self.runner.run(RunRequest(job, self._version, contract.BACKBONE, [contract.FEATURES]))
