"""The paper's filter: asks a vision-language model whether a tile shows what its slide's label says."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor
from torch.nn.functional import normalize

from siteblind._util.files import short_digest
from siteblind.errors import CohortError, ModelError
from siteblind.types import Floats
from siteblind_training.cohort.table import read_table
from siteblind_training.encoders.checkpoints import read_weights
from siteblind_training.encoders.lookup import Encoder

MOST_PROMPTS = 2000
TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", "vocab.json", "merges.txt", "spiece.model", "vocab.txt")


@dataclass(frozen=True)
class ZeroShot:
    labels: list[str]
    """The labels are case-folded. There may be more than the cohort has, such as one for normal tissue."""
    classes: Floats
    """There is a column for each label, whose length is the model's logit scale."""
    projection: Floats | None
    """This maps image features into the space that they share with text, if they are not in it already."""
    key: str

    def confidence(self, features: Floats, labels: Iterable[str]) -> Floats:
        """Return the confidence in each tile's own label, or 0 where another class comes first."""
        shared = features if self.projection is None else features @ self.projection
        probabilities = softmax(shared / np.linalg.norm(shared, axis=1, keepdims=True) @ self.classes, axis=1)
        own = np.array([self.labels.index(label.casefold()) for label in labels], int)
        return np.asarray(np.where(probabilities.argmax(axis=1) == own, probabilities.max(axis=1), 0), np.float32)


def read_prompts(path: Path, needed: Iterable[str]) -> dict[str, list[str]]:
    table = read_table(path, ["label", "prompt"])
    if (empty := (table.label == "") | (table.prompt == "")).any():
        raise CohortError(f"{path}, line {empty.idxmax()}: give both a label and a prompt.")
    prompts = {label: list(group) for label, group in table.prompt.groupby(table.label.str.casefold())}
    if missing := sorted(label for label in set(needed) if label.casefold() not in prompts):
        raise CohortError(f"{path} has no prompt for the label {missing[0]}; add one.")
    if len(prompts) < 2 or len(table) > MOST_PROMPTS:
        raise CohortError(f"{path} must have prompts for two labels or more, and {MOST_PROMPTS:,} prompts at most.")
    return prompts


@torch.no_grad()
def load_zero_shot(encoder: Encoder, prompts: dict[str, list[str]]) -> ZeroShot:
    """A class is the mean of its prompts, each of unit length."""
    texts = [text for group in prompts.values() for text in group]
    vectors, log_scale, projection = (_conch if encoder.spec.layout == "conch" else _clip)(encoder, texts)
    groups = normalize(vectors).split([len(group) for group in prompts.values()])
    classes = log_scale.exp() * normalize(torch.stack([group.mean(dim=0) for group in groups]))
    return ZeroShot(list(prompts), classes.T.numpy(), projection, short_digest(encoder.weights_sha256, prompts))


def _conch(encoder: Encoder, texts: list[str]) -> tuple[Tensor, Tensor, Floats | None]:
    from siteblind_training.encoders.conch_text import TOKENIZER_FILE, embed_prompts

    tokenizer = encoder.store.find(TOKENIZER_FILE)
    if tokenizer is None:
        raise ModelError(
            f"CONCH's tokenizer is not with its weights; put {TOKENIZER_FILE}, from its makers' GitHub repository, "
            "in a folder with them, and give that as `weights=`."
        )
    weights = read_weights(encoder.weights)
    return embed_prompts(texts, weights, tokenizer), weights["logit_scale"], weights["visual.proj_contrast"].numpy()


def _clip(encoder: Encoder, texts: list[str]) -> tuple[Tensor, Tensor, Floats | None]:
    from transformers import AutoTokenizer

    from siteblind_training.encoders.transformers_models import load_transformers

    config = encoder.store.require("config.json") if encoder.spec.layout == "transformers" else None
    model = load_transformers(config, read_weights(encoder.weights)) if config else None
    if config is None or model is None or not hasattr(model, "get_text_features"):
        raise ModelError(
            f"{encoder.spec.name} reads no text; filter with conch, or a CLIP model in transformers' format."
        )
    if not any([encoder.store.find(name) for name in TOKENIZER_FILES][1:]):  # Each is fetched, if it is there.
        raise ModelError(f"{encoder.spec.name} has no tokenizer with its weights; add its files.")
    tokenizer = AutoTokenizer.from_pretrained(config.parent, local_files_only=True, trust_remote_code=False)
    length = model.config.text_config.max_position_embeddings
    tokens = tokenizer(texts, padding="max_length", max_length=length, truncation=True, return_tensors="pt")
    return model.get_text_features(**tokens).pooler_output, model.logit_scale, None
