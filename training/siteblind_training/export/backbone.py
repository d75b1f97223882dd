"""The backbone's ONNX graph, exported once for each set of weights."""

import logging
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from siteblind._util.cache import cached_folder, whole_cached_folder
from siteblind._util.files import short_digest
from siteblind.errors import ModelError
from siteblind.model.card import EncoderCard
from siteblind.triton import contract

if TYPE_CHECKING:
    from siteblind_training.encoders.lookup import Encoder

GRAPH_REVISION = 5
"""Raise this when the exported graph changes, so that cached ones are made again."""
CARD_FILE = "encoder.json"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportedBackbone:
    card: EncoderCard
    graph: Path

    def link(self, target: Path) -> None:
        """Link the graph into a cached repository, and the weights too, in case PyTorch serves it."""
        self.place(target, os.link)
        if (weights := self.graph.with_name(contract.WEIGHTS_FOLDER)).is_dir():
            target.with_name(weights.name).symlink_to(weights)

    def place(self, target: Path, copy: Callable[[Any, Any], object] = shutil.copyfile) -> None:
        (partial(shutil.copytree, copy_function=copy) if self.graph.is_dir() else copy)(self.graph, target)


def export_backbone(name: str, weights: Path | None = None) -> ExportedBackbone:
    """`name` is anything that `find_encoder` takes, and `weights` a folder with its files."""
    from siteblind_training.encoders.lookup import find_encoder

    return _exported(find_encoder(name, weights))


def backbone_of(card: EncoderCard, weights: Path | None = None) -> ExportedBackbone:
    """Return the graph that a model was trained on. A cached one needs neither the weights nor PyTorch."""
    if folder := whole_cached_folder("backbones", _key(card.name, card.weights_sha256, card.config_id)):
        return ExportedBackbone(card, folder / contract.GRAPH_FILE)
    from siteblind_training.encoders.lookup import encoder_of

    return _exported(encoder_of(card, weights))


def _key(name: str, weights_sha256: str, config_id: str | None) -> str:
    return short_digest(GRAPH_REVISION, name, weights_sha256, *filter(None, [config_id]))


def _exported(encoder: Encoder) -> ExportedBackbone:
    key = _key(encoder.spec.name, encoder.weights_sha256, encoder.config_id)
    folder = cached_folder("backbones", key, partial(_export, encoder))
    if not (link := folder / contract.WEIGHTS_FOLDER).is_dir():  # It is new, or the weights have moved.
        with suppress(OSError):  # Another process was quicker, or the cache is read-only.
            link.unlink(missing_ok=True)
            link.symlink_to(encoder.weights.absolute().parent)
    card = EncoderCard.parse((folder / CARD_FILE).read_bytes(), folder, ModelError)
    stated = {"normalisation": encoder.spec.normalisation, "config_id": encoder.config_id}
    return ExportedBackbone(EncoderCard.model_validate(card.model_dump() | stated), folder / contract.GRAPH_FILE)


def _export(encoder: Encoder, folder: Path) -> None:
    from siteblind_training.export.dinov2 import can_assemble, write_dinov2

    spec, graph = encoder.spec, folder / contract.GRAPH_FILE
    log.info("Exporting %s to ONNX (first use only).", spec.name)
    if can_assemble(spec, encoder.weights) and (width := spec.width):
        write_dinov2(spec, encoder.weights, graph)
    else:
        width = _export_from_pytorch(encoder, graph)
    card = EncoderCard(
        name=spec.name,
        source=spec.repository,
        weights_sha256=encoder.weights_sha256,
        licence=spec.licence,
        input_px=spec.input_px,
        width=width,
    )
    (folder / CARD_FILE).write_text(card.to_json(), encoding="utf-8")


def _export_from_pytorch(encoder: Encoder, graph: Path) -> int:
    """Write the graph, and return the width of its features."""
    import torch

    from siteblind_training.encoders.network import load_backbone
    from siteblind_training.export.graph import copy_output, to_onnx
    from siteblind_training.export.onnx_file import save_model

    spec, backbone = encoder.spec, load_backbone(encoder)
    example = torch.zeros((2, spec.input_px, spec.input_px, 3), dtype=torch.uint8)
    try:
        program = to_onnx(backbone, {contract.TILES: example}, [contract.FEATURES])
    except torch.onnx.OnnxExporterError as error:
        raise ModelError(f"PyTorch cannot export {spec.name} to ONNX as an image encoder; choose another.") from error
    shape = list(program.model.graph.outputs[0].shape or ())
    if len(shape) != 2 or not isinstance(width := shape[1], int) or spec.width not in (None, width):
        raise ModelError(
            f"{spec.name} gives features of shape {shape}, not the one vector for each tile that is expected."
        )
    copy_output(program, contract.ADAPTOR_INPUT)
    save_model(program.model, graph)
    return width
