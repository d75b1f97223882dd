"""Reads checkpoints, and loads them strictly."""

import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from siteblind.errors import ModelError

type Weights = dict[str, Tensor]


def read_weights(path: Path) -> Weights:
    try:
        # `weights_only` admits tensors and plain containers, and refuses a file that would run code.
        stored: Any = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        return {key.removeprefix("module."): value.float() for key, value in stored.get("state_dict", stored).items()}
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, AttributeError, KeyError) as error:
        raise ModelError(f"{path} is damaged, or holds more than weights; download it again.") from error


def under(weights: Weights, prefix: str) -> Weights:
    return {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}


def without(weights: Weights, *prefixes: str) -> Weights:
    return {key: value for key, value in weights.items() if not key.startswith(prefixes)}


def load_strictly(module: nn.Module, weights: Weights) -> None:
    try:
        found = module.load_state_dict(weights, strict=False, assign=True)
    except RuntimeError as error:
        raise ModelError(
            f"The weights do not fit the encoder ({str(error)[:250]}); check that they are its own."
        ) from error
    require_no_mismatch(found.missing_keys, found.unexpected_keys)


def require_no_mismatch(missing: Iterable[str], unexpected: Iterable[str]) -> None:
    for problem, keys in (("lack", sorted(missing)), ("have no place for", sorted(unexpected))):
        if keys:
            subject = "The weights" if problem == "lack" else "The encoder's layers"
            raise ModelError(f"{subject} {problem} {keys[0]} ({len(keys)} in all); check that they belong together.")
