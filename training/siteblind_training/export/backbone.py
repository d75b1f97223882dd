"""The backbone's ONNX graph, exported once for each set of weights."""

import logging
from pathlib import Path

from siteblind.card import EncoderCard
from siteblind.errors import ModelError
from siteblind.files import cached_folder, short_digest
from siteblind.triton import contract
from siteblind_training.encoders.catalogue import EncoderSpec, encoder_spec

GRAPH_REVISION = 1
"""Raise this when the exported graph changes, so that cached ones are made again."""

log = logging.getLogger(__name__)


def backbone_graph(encoder: EncoderCard) -> Path:
    def export(folder: Path) -> None:
        spec = encoder_spec(encoder.name)
        if spec.weights_sha256 != encoder.weights_sha256:
            raise ModelError(f"The model was trained on other weights of {encoder.name}; embed and train again.")
        _export(spec, folder / "model.onnx")

    return cached_folder("backbones", short_digest(GRAPH_REVISION, encoder.model_dump()), export) / "model.onnx"


def _export(spec: EncoderSpec, path: Path) -> None:
    log.info("Exporting %s to ONNX (first use only).", spec.name)
    # Imported here, so that a cached graph is served without PyTorch.
    import torch

    from siteblind_training.encoders.network import load_backbone
    from siteblind_training.export.graph import copy_output, to_onnx

    example = torch.zeros((2, spec.input_px, spec.input_px, 3), dtype=torch.uint8)
    program = to_onnx(load_backbone(spec), example, contract.TILES, [contract.FEATURES])
    copy_output(program, contract.ADAPTOR_INPUT)
    program.save(path, external_data=False)
