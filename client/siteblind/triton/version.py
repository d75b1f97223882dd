"""What a server says that it serves."""

from dataclasses import dataclass
from typing import Any

from siteblind import metrics
from siteblind.errors import ServerError
from siteblind.model.card import EncoderCard, ModelCard
from siteblind.triton import contract
from siteblind.triton.engines import GPU_ENGINES
from siteblind.triton.repository import parameter

BATCH_SIZE = 32


@dataclass(frozen=True)
class ServedBackbone:
    encoder: EncoderCard
    engine: str
    batch_size: int


@dataclass(frozen=True)
class ModelVersion:
    """One version of a model on one engine. Servers with equal versions give a slide the same result."""

    backbone: ServedBackbone
    card: ModelCard | None
    """This is None for a server that has the encoder alone."""

    def can_answer(self, wanted: ModelVersion, model: str) -> bool:
        return self.backbone == wanted.backbone and (model == contract.BACKBONE or self.card == wanted.card)

    def can_replace(self, earlier: ModelVersion) -> bool:
        """Tell whether this may follow `earlier`. A model with other classes means that the address is wrong."""
        return self.card is not None and earlier.card is not None and self.card.classes == earlier.card.classes

    def mark_in_use(self, earlier: ModelVersion | None) -> None:
        """Tell Prometheus that this version has taken the place of `earlier`."""
        for version in filter(None, (earlier, self)):
            card, backbone = version.card, version.backbone
            model = (card.name, card.identity.id) if card else (backbone.encoder.name, "")
            metrics.MODEL.labels(*model, backbone.engine).set(version is self)


def version_from_configs(address: str, backbone: Any, ensemble: Any | None) -> ModelVersion:
    """Read the version from the configs of the backbone and the ensemble."""
    if not (text := backbone and parameter(backbone, contract.ENCODER_PARAMETER)):
        raise ServerError(f"{address} serves no siteblind model; serve a repository from `siteblind export`.")
    encoder = EncoderCard.parse(text, f"The encoder card at {address}", ServerError)
    engine = parameter(backbone, contract.ENGINE_PARAMETER) or f"triton-{backbone.backend}"
    size = contract.gpu_chunk(encoder.input_px)
    size = size if engine in GPU_ENGINES else min(BATCH_SIZE, size - size % contract.CPU_CHUNK or size)
    text = parameter(ensemble, contract.CARD_PARAMETER) if ensemble else None
    card = ModelCard.parse(text, f"The model card at {address}", ServerError) if text else None
    return ModelVersion(ServedBackbone(encoder, engine, min(size, backbone.max_batch_size)), card)
