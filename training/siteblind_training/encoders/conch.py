"""CONCH and CONCH v1.5: a timm ViT, pooled by one learned query. Attribute names are those of the checkpoints."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, scaled_dot_product_attention

from siteblind_training.encoders.checkpoints import Weights, load_strictly, under, without
from siteblind_training.encoders.spec import EncoderSpec
from siteblind_training.encoders.timm_models import create_trunk, with_fitted_positions

HEADS = 8


class QueryPool(nn.Module):
    def __init__(self, width: int, token_width: int, bias: bool) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.zeros(1, width))
        self.ln_q, self.ln_k = nn.LayerNorm(width), nn.LayerNorm(token_width)
        self.to_q, self.to_out = nn.Linear(width, width, bias), nn.Linear(width, width, bias)
        self.to_kv = nn.Linear(token_width, 2 * width, bias)

    def forward(self, tokens: Tensor) -> Tensor:
        query = self.to_q(self.ln_q(self.query)).expand(tokens.shape[0], 1, -1)
        parts = (query, *self.to_kv(self.ln_k(tokens)).chunk(2, dim=2))
        query, keys, values = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in parts)
        pooled: Tensor = self.to_out(scaled_dot_product_attention(query, keys, values).flatten(1))
        return pooled


class Conch(nn.Module):
    def __init__(self, trunk: Any, width: int, bias: bool) -> None:
        super().__init__()
        self.trunk, self.ln_contrast = trunk, nn.LayerNorm(width)
        self.attn_pool_contrast = QueryPool(width, trunk.embed_dim, bias)

    def forward(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.ln_contrast(self.attn_pool_contrast(self.trunk.forward_features(pixels)))
        return features


def build_conch(spec: EncoderSpec, weights: Weights) -> nn.Module:
    """Build CONCH up to the features before the projection, as its makers advise for probes."""
    model, attention = Conch(create_trunk(spec), 512, bias=True), "attn_pool_contrast.attn."
    visual = without(under(weights, "visual."), "attn_pool_caption.", "ln_caption.", "proj_contrast")
    trunk = with_fitted_positions(under(visual, "trunk."), model.trunk, "bilinear", antialias=False)
    stored = under(visual, attention)
    pool = {
        "to_q.weight": stored["q_proj_weight"],
        "to_q.bias": stored["in_proj_bias"][:512],
        "to_kv.weight": torch.cat([stored["k_proj_weight"], stored["v_proj_weight"]]),
        "to_kv.bias": stored["in_proj_bias"][512:],
        "to_out.weight": stored["out_proj.weight"],
        "to_out.bias": stored["out_proj.bias"],
    }
    pool = {f"attn_pool_contrast.{key}": value for key, value in pool.items()}
    load_strictly(model, {**without(visual, attention), **pool, "trunk.pos_embed": trunk["pos_embed"]})
    return model


def build_conch_v15(spec: EncoderSpec, weights: Weights) -> nn.Module:
    model = Conch(create_trunk(spec), 768, bias=False)
    positions = _enlarged(weights["trunk.pos_embed"], model.trunk.patch_embed.grid_size[0])
    load_strictly(model, {**weights, "trunk.pos_embed": positions})
    return model


def _enlarged(table: Tensor, side: int) -> Tensor:
    """Resize the position table as its makers do, by a tenth of a patch too much. timm gives other values."""
    stored_side = math.isqrt(table.shape[1] - 1)
    if stored_side == side:
        return table
    grid = table[:, 1:].unflatten(1, (stored_side, stored_side)).permute(0, 3, 1, 2)
    grid = interpolate(grid, scale_factor=(side + 0.1) / stored_side, mode="bicubic")
    return torch.cat([table[:, :1], grid.flatten(2).transpose(1, 2)], dim=1)
