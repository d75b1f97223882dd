"""What a server says that it serves."""

from dataclasses import dataclass
from typing import Any

from siteblind.card import EncoderCard, ModelCard
from siteblind.errors import ServerError
from siteblind.triton import contract
from siteblind.triton.repository import parameter

BATCH_SIZE = 32
BATCH_BYTES = 16 * 2**20


@dataclass(frozen=True)
class ServedBackbone:
    encoder: EncoderCard
    engine: str
    batch_size: int


@dataclass(frozen=True)
class Served:
    """One version of a model on one engine. Servers that are equal in this give a slide the same result."""

    backbone: ServedBackbone
    card: ModelCard | None
    """None for a server that has the encoder alone."""

    def can_answer(self, wanted: "Served", model: str) -> bool:
        return self.backbone == wanted.backbone and (model == contract.BACKBONE or self.card == wanted.card)

    def can_replace(self, earlier: "Served") -> bool:
        """A model with other classes is no new version, but the wrong address."""
        return self.card is not None and earlier.card is not None and self.card.classes == earlier.card.classes


def served_by(address: str, backbone: Any, ensemble: Any | None) -> Served:
    """From the configs of the two models."""
    text = parameter(backbone, contract.ENCODER_PARAMETER)
    if text is None:
        raise not_ours(address)
    encoder = EncoderCard.parse(text, f"The encoder card at {address}", ServerError)
    engine = parameter(backbone, contract.ENGINE_PARAMETER) or f"triton-{backbone.backend}"
    preferred = contract.GPU_CHUNK if engine in contract.GPU_ENGINES else BATCH_SIZE
    fitting = max(1, BATCH_BYTES // (3 * encoder.input_px**2))
    text = parameter(ensemble, contract.CARD_PARAMETER) if ensemble else None
    card = ModelCard.parse(text, f"The model card at {address}", ServerError) if text else None
    return Served(ServedBackbone(encoder, engine, min(preferred, fitting, backbone.max_batch_size)), card)


def not_ours(address: str) -> ServerError:
    return ServerError(f"{address} serves no siteblind model; serve a repository from `siteblind export`.")
