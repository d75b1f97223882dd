"""Quantises a repository's backbone on the user's own tiles, and keeps the result only if it passes the gate."""

import logging
import shutil
import tempfile
from pathlib import Path

import nncf
import numpy as np
import openvino

from siteblind.aliases import Pixels
from siteblind.errors import ModelError
from siteblind.triton import contract
from siteblind.triton.repository import graph_path
from siteblind_deploy.engines.catalogue import REFERENCE, load_engine
from siteblind_deploy.engines.parity import parity_fault
from siteblind_deploy.engines.selection import adaptor_outputs

FEWEST_TILES = 16


def calibrate(repository: Path, tiles: Pixels) -> None:
    """Three quarters of `tiles` set the ranges, and the rest judge the result."""
    if len(tiles) < FEWEST_TILES:
        raise ModelError(f"Calibration needs {FEWEST_TILES} tiles, and these slides have {len(tiles)}; give more.")
    graph, is_judge = graph_path(repository, contract.BACKBONE), np.arange(len(tiles)) % 4 == 0
    nncf.set_log_level(logging.ERROR)
    model = openvino.Core().read_model(contract.main_file(graph))
    is_transformer = any(node.get_type_name() == "Softmax" for node in model.get_ops())
    quantised = nncf.quantize(
        model,
        nncf.Dataset(list(tiles[~is_judge, None])),
        subset_size=int((~is_judge).sum()),
        model_type=nncf.ModelType.TRANSFORMER if is_transformer else None,
    )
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
