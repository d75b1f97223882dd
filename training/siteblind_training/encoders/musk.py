"""MUSK's image path: a BEiT-3 whose vision branch, A, is a ViT with two more norms in each block."""

import re
from functools import partial

import torch
from torch import nn

from siteblind_training.encoders.checkpoints import Weights, load_strictly, under, without
from siteblind_training.encoders.spec import EncoderSpec
from siteblind_training.encoders.timm_models import create_trunk

TIMM_NAMES = {
    "vision_embed.proj": "patch_embed.proj",
    "vision_embed.cls_token": "cls_token",
    "encoder.layer_norm.A": "norm",
    "encoder.layers": "blocks",
    "self_attn_layer_norm.A": "norm1",
    "final_layer_norm.A": "norm2",
    "self_attn.inner_attn_ln.A": "attn.norm",
    "self_attn.out_proj.A": "attn.proj",
    "ffn.A.ffn_layernorm": "mlp.norm",
    "ffn.A": "mlp",
}
RESERVED_POSITIONS = 2


def build_musk(spec: EncoderSpec, weights: Weights) -> nn.Module:
    """Build MUSK up to its plain class token, without the projection or the multi-scale passes."""
    vision = without(under(weights, "beit3."), "text_embed.", "vision_embed.mask_token")
    vision = {_timm_name(key): value for key, value in vision.items() if ".B." not in key}
    vision["pos_embed"] = vision.pop("encoder.embed_positions.A.weight")[None, RESERVED_POSITIONS:]
    for key in [key for key in vision if "self_attn.q_proj.A" in key]:
        parts = [vision.pop(key.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        vision[key.replace("self_attn.q_proj.A", "attn.qkv")] = torch.cat(parts)
    trunk: nn.Module = create_trunk(spec, norm_layer=partial(nn.LayerNorm, eps=1e-5))
    load_strictly(trunk, vision)
    return trunk


def _timm_name(key: str) -> str:
    return re.sub("|".join(map(re.escape, TIMM_NAMES)), lambda found: TIMM_NAMES[found[0]], key)
