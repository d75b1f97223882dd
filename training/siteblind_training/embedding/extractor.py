"""Tiles to features on a served encoder, from slides or from patch files."""

import numpy as np

from siteblind.errors import DecoderError, ServerCrashError, SlideError
from siteblind.model.card import Tiling
from siteblind.scoring.runner import Runner, RunOutputs, RunRequest
from siteblind.tiler.job import PatchJob, TilingJob
from siteblind.tiler.stain import is_clearly_other
from siteblind.triton import contract
from siteblind.types import Floats, Integers
from siteblind_training.embedding.sources import Source


class Extractor:
    """Keeps to the encoder and engine that it first finds, so that a cohort's features are all alike."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self._version = runner, runner.version()
        self.backbone = self._version.backbone

    def of_slide(self, job: TilingJob) -> tuple[Integers, Floats, bool]:
        """Return the tiles' coordinates and features, in the grid's order, and whether they are clearly not H&E."""
        found = self._run(job)
        if not len(found.coords):
            raise SlideError("It has no usable tissue; check the slide, or give a mask.")
        return found.coords, found.arrays[contract.FEATURES], is_clearly_other(found.hues)

    def of_patches(self, patches: list[Source], side: float, tiling: Tiling) -> tuple[Floats, dict[int, str], bool]:
        """Return the sound patches' features in order, the others' faults by line, and whether they are not H&E."""
        try:
            found = self._run(PatchJob([(each.path, each.mpp) for each in patches], side, tiling.colour, tiling.stain))
        except (DecoderError, ServerCrashError) as error:
            return (
                np.empty(0),
                {each.line: f"{error} The cause may be a neighbouring patch." for each in patches},
                False,
            )
        features = found.arrays.get(contract.FEATURES, np.empty(0))
        return (
            features,
            {patches[index].line: error for index, error in found.errors.items()},
            is_clearly_other(found.hues),
        )

    def _run(self, job: TilingJob | PatchJob) -> RunOutputs:
        return self.runner.run(RunRequest(job, self._version, contract.BACKBONE, [contract.FEATURES]))
