"""CONCH's text tower, which the zero-shot filter needs once for its prompts."""

from pathlib import Path

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from siteblind_training.encoders.checkpoints import Weights, load_strictly, under

TOKENIZER_FILE = "conch_byte_level_bpe_uncased.json"
HEAD_WIDTH = 64
LAYER_NAMES = {
    "ln_1.": "norm1.",
    "ln_2.": "norm2.",
    "attn.": "self_attn.",
    "mlp.c_fc.": "linear1.",
    "mlp.c_proj.": "linear2.",
}


@torch.no_grad()
def embed_prompts(prompts: list[str], weights: Weights, tokenizer_file: Path) -> Tensor:
    text = under(weights, "text.")
    length, width = text["positional_embedding"].shape
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    tokenizer.enable_truncation(length - 1)
    tokenizer.enable_padding(length=length - 1, pad_id=0)
    ids = torch.tensor([encoding.ids for encoding in tokenizer.encode_batch(prompts)])
    # The last place holds a learned token, whose output is the text's vector.
    tokens = torch.cat([text["token_embedding.weight"][ids], text["cls_emb"].expand(len(ids), 1, width)], dim=1)
    tokens += text["positional_embedding"]
    hidden = torch.ones(len(ids), length, length, dtype=torch.bool).triu(1)
    hidden[:, -1, 1:] = ids == 0  # Shifted by one place, as in training: it sees the first pad, and not itself.
    blocks = under(text, "transformer.resblocks.")
    for index in range(len({key.partition(".")[0] for key in blocks})):
        tokens = _layer(under(blocks, f"{index}."), width)(tokens, hidden.repeat_interleave(width // HEAD_WIDTH, 0))
    return layer_norm(tokens[:, -1], (width,), text["ln_final.weight"], text["ln_final.bias"]) @ text["text_projection"]


def _layer(weights: Weights, width: int) -> nn.Module:
    layer = nn.TransformerEncoderLayer(
        width, width // HEAD_WIDTH, 4 * width, 0, "gelu", batch_first=True, norm_first=True
    )
    load_strictly(
        layer, {ours + key: value for old, ours in LAYER_NAMES.items() for key, value in under(weights, old).items()}
    )
    return layer
