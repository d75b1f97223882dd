"""Encoders that the transformers library builds, from its own classes and never from a repository's code."""

from pathlib import Path
from typing import Any

import transformers
from torch import Tensor, nn

from siteblind.errors import ModelError
from siteblind_training.encoders.checkpoints import Weights, require_no_mismatch
from siteblind_training.encoders.lookup import read_json
from siteblind_training.encoders.spec import EncoderSpec
from siteblind_training.encoders.timm_models import class_and_mean

UNUSED = ("pooler.", "classifier.", "mask_token", "position_ids", "num_batches_tracked")


class ImageFeatures(nn.Module):
    def __init__(self, model: Any, spec: EncoderSpec) -> None:
        super().__init__()
        self.model, self._pooling = model, spec.pooling

    def forward(self, pixels: Tensor) -> Any:
        if hasattr(self.model, "get_image_features"):  # CLIP and its kin: the vector that is compared with text.
            return self.model.get_image_features(pixel_values=pixels).pooler_output
        output = self.model(pixel_values=pixels)
        tokens = output.last_hidden_state
        if self._pooling == "class_and_mean":
            return class_and_mean(tokens, 1 + getattr(self.model.config, "num_register_tokens", 0))
        pooled = getattr(output, "pooler_output", None)
        return tokens[:, 0] if pooled is None else pooled.flatten(1)


def load_transformers(config_file: Path, weights: Weights) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    stated = read_json(config_file)
    if stated.get("model_type") not in transformers.CONFIG_MAPPING or "auto_map" in stated:
        raise ModelError(f"{config_file} needs code that transformers does not hold, and no remote code is run.")
    config = transformers.CONFIG_MAPPING[stated["model_type"]].from_dict(stated)
    # ViT's pooler is an extra dense layer that self-supervised training never reached.
    extra = {"add_pooling_layer": False} if config.model_type in ("vit", "deit") else {}
    model, found = transformers.MODEL_MAPPING[type(config)].from_pretrained(
        None,
        config=config,
        state_dict=weights,
        dtype="float32",
        output_loading_info=True,
        ignore_mismatched_sizes=True,
        attn_implementation="eager",  # The fused kind exports with a guard for NaN that TensorRT cannot build.
        **extra,
    )
    missing, unexpected = (
        [key for key in keys if not any(part in key for part in allowed)]
        for keys, allowed in ((found["missing_keys"], UNUSED[2:]), (found["unexpected_keys"], UNUSED))
    )
    require_no_mismatch([*missing, *(key for key, *_ in found["mismatched_keys"])], unexpected)
    return model.eval()
