"""The gate that an engine must pass: a fast engine can be silently wrong."""

from collections.abc import Mapping

import numpy as np

from siteblind.triton.contract import EMBEDDING, FEATURES, PROBABILITIES
from siteblind.types import Floats

MIN_MEAN_COSINE = 0.998
MAX_MEAN_DIFFERENCE = 0.01
MAX_DIFFERENCE = 0.1


def parity_fault(outputs: Mapping[str, Floats], reference: Mapping[str, Floats]) -> str | None:
    """Say how `outputs` stray too far from the fp32 `reference`, or return None if they pass."""
    if not all(np.isfinite(values).all() for values in outputs.values()):
        return "some values are not finite"
    for name in (FEATURES, EMBEDDING):
        if name in outputs and (cosine := mean_cosine(outputs[name], reference[name])) < MIN_MEAN_COSINE:
            return f"mean cosine of {name} to fp32 is {cosine:.4f}, under {MIN_MEAN_COSINE}"
    if PROBABILITIES in outputs:
        difference = np.abs(outputs[PROBABILITIES] - reference[PROBABILITIES]).max(axis=1)
        if difference.mean() > MAX_MEAN_DIFFERENCE or difference.max() > MAX_DIFFERENCE:
            return (
                f"probabilities differ from fp32 by {difference.mean():.3f} on average, {difference.max():.3f} at worst"
            )
    return None


def mean_cosine(first: Floats, second: Floats) -> float:
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return float(np.mean((first * second).sum(axis=1) / lengths.clip(1e-12)))
