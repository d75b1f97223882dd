"""All that there is to know of an encoder. Importing this loads no model library."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Normalisation: TypeAlias = tuple[tuple[float, ...], tuple[float, ...]]
"""Mean and spread of RGB on a scale of 0 to 1."""

IMAGENET: Normalisation = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CLIP: Normalisation = ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))
HALF: Normalisation = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
BIOPTIMUS: Normalisation = ((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))


@dataclass(frozen=True)
class EncoderSpec:
    name: str
    repository: str
    licence: str
    width: int | None = None
    """None for a model that is not in the catalogue, whose width shows once it is loaded."""
    layout: Literal["timm", "transformers", "conch", "conch-v1.5", "musk", "clam"] = "timm"
    """Whose names and shapes the checkpoint follows."""
    architecture: str = ""
    arguments: Mapping[str, object] = field(default_factory=dict)
    swiglu: bool = False
    pooling: Literal["model", "class_and_mean"] = "model"
    weights_file: str = "model.safetensors"
    weights_sha256: str | None = None
    gated: bool = False
    input_px: int = 224
    crop_px: int | None = None
    """The centre of the input that the model sees, if not all."""
    normalisation: Normalisation = IMAGENET
    tile_px: int = 224
    mpp: float = 0.5
    """With `tile_px`, the tiling that the model was made for."""


GENERIC = EncoderSpec("", "", "see its source", tile_px=256)
"""What is assumed of a model that is not in the catalogue."""
