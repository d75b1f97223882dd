"""Encoders that timm builds."""

from typing import Any

import timm
import torch
from timm.layers.mlp import SwiGLUPacked
from timm.layers.pos_embed import resample_abs_pos_embed
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from siteblind.errors import ModelError
from siteblind_training.encoders.checkpoints import Weights, load_strictly, without
from siteblind_training.encoders.spec import EncoderSpec


class ClassAndMean(nn.Module):
    """The class token, joined with the mean of the patch tokens. Register tokens are no patches."""

    def __init__(self, trunk: Any) -> None:
        super().__init__()
        self.trunk = trunk

    def forward(self, pixels: Tensor) -> Tensor:
        return class_and_mean(self.trunk.forward_features(pixels), self.trunk.num_prefix_tokens)


def class_and_mean(tokens: Tensor, prefix: int) -> Tensor:
    return torch.cat([tokens[:, 0], tokens[:, prefix:].mean(dim=1)], dim=1)


def create_trunk(spec: EncoderSpec, **more: object) -> Any:
    """Create the timm model without a classifier. Its weights are still to be loaded."""
    arguments: dict[str, Any] = {**spec.arguments, **more, "num_classes": 0}
    if spec.swiglu:  # Without the activation the same weights would load, and compute something else.
        arguments |= {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
    # A configuration must not send timm to files or repositories of its own choosing.
    if ":" in spec.architecture or not timm.is_model(spec.architecture):
        raise ModelError(f"timm has no architecture {spec.architecture}; upgrade timm.")
    arguments |= {"pretrained": False, "checkpoint_path": None}
    if spec.architecture.startswith("vit_"):
        arguments |= {"weight_init": "skip", "dynamic_img_size": False}
    return timm.create_model(spec.architecture, **arguments)


def build_timm(spec: EncoderSpec, weights: Weights) -> nn.Module:
    trunk = create_trunk(spec)
    heads = trunk.pretrained_cfg.get("classifier") or ()
    weights = without(weights, *(f"{head}." for head in ([heads] if isinstance(heads, str) else heads)))
    if spec.layout == "clam":  # CLAM and TRIDENT stop after the third stage.
        trunk.layer4, weights = nn.Identity(), without(weights, "layer4.")
    load_strictly(trunk, with_fitted_positions(weights, trunk) if isinstance(trunk, VisionTransformer) else weights)
    return ClassAndMean(trunk) if spec.pooling == "class_and_mean" else trunk


def with_fitted_positions(
    weights: Weights, trunk: Any, interpolation: str = "bicubic", antialias: bool = True
) -> Weights:
    table = weights.get("pos_embed")
    if table is None or trunk.pos_embed is None or table.shape[1] == trunk.pos_embed.shape[1]:
        return weights
    prefix = 0 if trunk.no_embed_class else trunk.num_prefix_tokens
    if ((table.shape[1] - prefix) ** 0.5) % 1:
        return weights  # Another model's table, which strict loading will refuse.
    fitted = resample_abs_pos_embed(table, trunk.patch_embed.grid_size, None, prefix, interpolation, antialias)
    return {**weights, "pos_embed": fitted}
