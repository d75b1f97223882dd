"""Quantises a repository's backbone on the user's own tiles, and keeps the result only if it passes the gate."""

import logging
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import nncf
import numpy as np
import openvino

from siteblind.errors import ModelError, SlideError
from siteblind.model.card import Tiling
from siteblind.results.folder import is_result_picture
from siteblind.slides.discovery import find_slides, slide_name
from siteblind.tiler.job import Batching, TileBatch, TilingJob
from siteblind.tiler.pool import TilerPool
from siteblind.triton import contract
from siteblind.triton.engines import REFERENCE
from siteblind.triton.repository import graph_path, read_encoder_card
from siteblind.types import Pixels
from siteblind_deploy.engines.loading import load_engine
from siteblind_deploy.engines.parity import parity_fault
from siteblind_deploy.engines.selection import adaptor_outputs, served_card

log = logging.getLogger(__name__)

FEWEST_TILES, MOST_TILES = 16, 400


def calibrate_on_slides(repository: Path, paths: list[Path], mpp: float | None = None) -> None:
    card, slides = served_card(repository), find_slides(paths, is_result_picture)
    assert card.tiling
    calibrate(repository, _sample_tiles(slides, MOST_TILES, card.tiling, read_encoder_card(repository).input_px, mpp))


def calibrate(repository: Path, tiles: Pixels) -> None:
    """Three quarters of `tiles` set the ranges, and the rest judge the result."""
    if len(tiles) < FEWEST_TILES:
        raise ModelError(f"Calibration needs {FEWEST_TILES} tiles, and these slides have {len(tiles)}; give more.")
    graph, is_judge = graph_path(repository, contract.BACKBONE), np.arange(len(tiles)) % 4 == 0
    nncf.set_log_level(logging.ERROR)
    model = openvino.Core().read_model(contract.main_file(graph))
    is_transformer = any(node.get_type_name() == "Softmax" for node in model.get_ops())
    samples, kind = list(tiles[~is_judge, None]), nncf.ModelType.TRANSFORMER if is_transformer else None
    quantised = nncf.quantize(model, nncf.Dataset(samples), subset_size=len(samples), model_type=kind)
    with tempfile.TemporaryDirectory(prefix=".part-", dir=graph.parent) as folder:
        staged = Path(folder, contract.INT8_FILE)
        openvino.save_model(quantised, staged, compress_to_fp16=False)
        outputs_of = adaptor_outputs(repository)
        ours, reference = (
            outputs_of(load_engine(name, source).run(tiles[is_judge])[contract.FEATURES])
            for name, source in (("openvino-int8", Path(folder, graph.name)), (REFERENCE, graph))
        )
        if fault := parity_fault(ours, reference):
            raise ModelError(f"int8 fails the parity gate on these tiles ({fault}); the repository is as it was.")
        shutil.rmtree(graph.parent / staged.parent.name, ignore_errors=True)
        staged.parent.rename(graph.parent / staged.parent.name)


def _sample_tiles(slides: list[Path], count: int, tiling: Tiling, input_px: int, mpp: float | None) -> Pixels:
    """Draw up to `count` tiles, in equal shares. A slide that fails is named and left out."""
    slides, tiles = slides[:count], list[Pixels]()
    with closing(TilerPool()) as tilers:
        for path in slides:
            job = TilingJob(path.absolute(), tiling, mpp, sample=count // len(slides))
            try:
                answers = list(tilers.run(job, Batching(input_px, size=8)))
            except SlideError as error:
                log.warning("%s is left out. %s", slide_name(path), error)
            else:
                tiles += [tile for answer in answers if isinstance(answer, TileBatch) for tile in answer.pixels]
    return np.array(tiles, np.uint8)
