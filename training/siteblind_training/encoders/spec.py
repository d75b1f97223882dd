"""All that there is to know of an encoder. Importing this loads no model library."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

type Normalisation = tuple[tuple[float, ...], tuple[float, ...]]
"""These are the mean and spread of RGB, on a scale of 0 to 1."""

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
    """This is None for a model outside the catalogue, whose width shows once it is loaded."""
    layout: Literal["timm", "transformers", "conch", "conch-v1.5", "musk", "clam"] = "timm"
    """The checkpoint follows the names and shapes of this library or model."""
    architecture: str = ""
    arguments: Mapping[str, object] = field(default_factory=dict)
    swiglu: bool = False
    pooling: Literal["model", "class_and_mean"] = "model"
    weights_file: str = "model.safetensors"
    weights_sha256: str | None = None
    gated: bool = False
    input_px: int = 224
    crop_px: int | None = None
    """If this is set, the model sees only so much of the input's centre."""
    normalisation: Normalisation = IMAGENET
    tile_px: int = 224
    mpp: float = 0.5
    """The model was made for tiles of `tile_px` pixels at this scale."""


GENERIC = EncoderSpec("", "", "see its source", tile_px=256)
"""This is assumed of a model that is not in the catalogue."""
