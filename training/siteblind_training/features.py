"""Features on disk: `features.npy`, and beside it `features.json`, which says how they were made."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from siteblind.aliases import Floats
from siteblind.card import EncoderCard, Tiling
from siteblind.documents import Document
from siteblind.errors import CohortError

CHUNK_ROWS = 8192


class FeatureCard(Document):
    format_version: Literal[1] = 1
    encoder: EncoderCard
    tiling: Tiling | None
    engine: str


@dataclass(frozen=True)
class Features:
    values: Floats
    """Memory-mapped, one row for each row of the cohort."""
    card: FeatureCard | None


def read_features(path: Path, cohort: pd.DataFrame) -> Features:
    try:
        values = np.lib.format.open_memmap(path, mode="r")  # Never unpickles.
    except ValueError as error:
        raise CohortError(f"{path} is not a whole NumPy array of numbers; save it with numpy.save.") from error
    if values.ndim != 2 or values.dtype.kind not in "fiu" or not values.shape[1]:
        raise CohortError(f"{path} holds {values.dtype} of shape {values.shape}; give numbers as rows by features.")
    if len(values) != len(cohort):
        raise CohortError(
            f"{path} has {len(values):,} rows but the cohort has {len(cohort):,}; "
            "give the cohort.csv that was written with these features."
        )
    for start in range(0, len(values), CHUNK_ROWS):
        if not (finite := np.isfinite(values[start : start + CHUNK_ROWS]).all(axis=1)).all():
            line = cohort.index[start + finite.argmin()]
            raise CohortError(f"{path} has non-finite values for line {line} of the cohort; embed that row again.")
    return Features(values, _read_card(path.with_suffix(".json"), values.shape))


def _read_card(path: Path, shape: tuple[int, ...]) -> FeatureCard | None:
    if not path.exists():
        return None
    card = FeatureCard.parse(path.read_bytes(), path, CohortError)
    if card.encoder.width != shape[1]:
        raise CohortError(f"{path} describes features of another width; embed again, or remove it.")
    return card
