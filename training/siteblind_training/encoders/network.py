"""An encoder as a PyTorch module that takes tiles as they travel."""

from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors.torch import load_file
from timm.models import vision_transformer
from torch import Tensor, nn

from siteblind.errors import ModelError
from siteblind.files import file_sha256
from siteblind_training.encoders.catalogue import EncoderSpec

WEIGHTS_FILE = "model.safetensors"


class Backbone(nn.Module):
    """From uint8 tiles, channels last, to features."""

    def __init__(self, encoder: nn.Module, spec: EncoderSpec) -> None:
        super().__init__()
        self.encoder = encoder
        mean, spread = (255 * torch.tensor(values).view(1, 3, 1, 1) for values in spec.normalisation)
        self.mean, self.spread = nn.Buffer(mean), nn.Buffer(spread)

    def forward(self, tiles: Tensor) -> Tensor:
        # The cast comes first: TensorRT refuses to transpose uint8.
        features: Tensor = self.encoder((tiles.float().permute(0, 3, 1, 2) - self.mean) / self.spread)
        return features


def load_backbone(spec: EncoderSpec) -> Backbone:
    encoder = timm.create_model(spec.architecture, num_classes=0, **spec.arguments)  # type: ignore[arg-type]
    weights = {key: value for key, value in load_file(_weights(spec)).items() if not key.startswith("fc.")}
    if isinstance(encoder, vision_transformer.VisionTransformer):
        weights = vision_transformer.checkpoint_filter_fn(weights, encoder)  # Fits the position table to the input.
    encoder.load_state_dict(weights, strict=True)
    return Backbone(encoder, spec).eval().requires_grad_(False)


def _weights(spec: EncoderSpec) -> Path:
    cached = try_to_load_from_cache(spec.repository, WEIGHTS_FILE)  # With a copy at hand, the hub is not contacted.
    try:
        path = Path(cached if isinstance(cached, str) else hf_hub_download(spec.repository, WEIGHTS_FILE))
    except OSError as error:
        raise ModelError(
            f"Cannot download {spec.repository} from Hugging Face ({type(error).__name__}); check the connection, "
            "or export the model on a machine that has one."
        ) from error
    if file_sha256(path) != spec.weights_sha256:
        raise ModelError(f"{path} does not hold the expected weights of {spec.name}; delete it and try again.")
    return path
