"""An encoder as a PyTorch module that takes tiles as they travel."""

import torch
from torch import Tensor, nn

from siteblind.errors import ModelError
from siteblind_training.encoders.checkpoints import read_weights
from siteblind_training.encoders.conch import build_conch, build_conch_v15
from siteblind_training.encoders.lookup import Encoder
from siteblind_training.encoders.musk import build_musk
from siteblind_training.encoders.spec import EncoderSpec
from siteblind_training.encoders.timm_models import build_timm

BUILDERS = {"conch": build_conch, "conch-v1.5": build_conch_v15, "musk": build_musk}


class Backbone(nn.Module):
    """Maps uint8 tiles, with the channels last, to features."""

    def __init__(self, encoder: nn.Module, spec: EncoderSpec) -> None:
        super().__init__()
        self.encoder, self._margin = encoder, (spec.input_px - (spec.crop_px or spec.input_px)) // 2
        mean, spread = (255 * torch.tensor(values).view(1, 3, 1, 1) for values in spec.normalisation)
        self.mean, self.spread = nn.Buffer(mean), nn.Buffer(spread)

    def forward(self, tiles: Tensor) -> Tensor:
        # The cast comes first: TensorRT refuses to transpose uint8.
        pixels = tiles.float().permute(0, 3, 1, 2)
        if margin := self._margin:
            pixels = pixels[..., margin:-margin, margin:-margin]
        features: Tensor = self.encoder((pixels - self.mean) / self.spread)
        return features


def load_backbone(encoder: Encoder) -> Backbone:
    spec, weights = encoder.spec, read_weights(encoder.weights)
    if spec.layout == "transformers":
        from siteblind_training.encoders.transformers_models import ImageFeatures, load_transformers  # Slow to import.

        network: nn.Module = ImageFeatures(load_transformers(encoder.store.require("config.json"), weights), spec)
    else:
        try:
            network = BUILDERS.get(spec.layout, build_timm)(spec, weights)
        except KeyError as error:
            raise ModelError(f"The weights lack {error}; check that they are those of {spec.name}.") from error
    return Backbone(network, spec).eval().requires_grad_(False)
