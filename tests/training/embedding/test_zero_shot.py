"""The filter's prompts, and CONCH's side of it. tests/test_embed.py runs the filter with CLIP."""

import numpy as np
import pytest
import tokenizers
import torch
from torch import nn

from siteblind.errors import CohortError, ModelError
from siteblind_training.embedding.zero_shot import load_zero_shot, read_prompts
from siteblind_training.encoders.conch_text import LAYER_NAMES, TOKENIZER_FILE
from siteblind_training.encoders.lookup import find_encoder
from tests.support.small_models import randomised


def test_a_label_without_a_prompt_is_refused(tmp_path):
    (tmp_path / "prompts.csv").write_text("label,prompt\nidc,ductal\nIDC,duct\nnormal,fat")
    assert read_prompts(tmp_path / "prompts.csv", ["IDC"]) == {"idc": ["ductal", "duct"], "normal": ["fat"]}
    with pytest.raises(CohortError, match="no prompt for the label ILC"):
        read_prompts(tmp_path / "prompts.csv", ["IDC", "ILC"])


def test_conch_is_confident_only_of_a_tile_that_projects_onto_its_own_label(tmp_path):
    layer = randomised(nn.TransformerEncoderLayer(64, 1, 256)).state_dict()
    text = {
        f"transformer.resblocks.0.{key.replace(ours, theirs)}": value
        for theirs, ours in LAYER_NAMES.items()
        for key, value in layer.items()
        if key.startswith(ours)
    }
    shapes = {"token_embedding.weight": (3, 64), "positional_embedding": (8, 64), "text_projection": (64, 16)}
    text |= {key: torch.randn(shape) for key, shape in shapes.items()}
    text |= {key: torch.randn(64) for key in ("cls_emb", "ln_final.weight", "ln_final.bias")}
    projection = torch.linalg.qr(torch.randn(16, 16))[0]
    weights = {"visual.proj_contrast": projection, "logit_scale": torch.tensor(7.0)}
    torch.save(weights | {f"text.{key}": value for key, value in text.items()}, tmp_path / "pytorch_model.bin")
    prompts = {"idc": ["ductal"], "ilc": ["lobular", "lobular lobular"]}
    with pytest.raises(ModelError, match=r"tokenizer.*`weights=`"):
        load_zero_shot(find_encoder("conch", tmp_path), prompts)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0, "ductal": 1, "lobular": 2}, "<pad>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / TOKENIZER_FILE))
    zero_shot = load_zero_shot(find_encoder("conch", tmp_path), prompts)
    tiles = zero_shot.classes.T @ projection.numpy().T
    np.testing.assert_allclose(zero_shot.confidence(tiles, ["IDC", "ILC"]), 1, atol=0.01)
    assert zero_shot.confidence(tiles, ["ILC", "IDC"]).tolist() == [0, 0]
