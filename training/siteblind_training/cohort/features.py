"""Features on disk: `features.npy`, and beside it `features.json`, which says how they were made."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from siteblind._util.documents import Document
from siteblind.errors import CohortError
from siteblind.model.card import EncoderCard, Tiling
from siteblind.types import Floats
from siteblind_training.cohort.columns import ROW_COLUMN, read_cohort
from siteblind_training.cohort.feature_files import gathered

CHUNK_ROWS = 8192


class FeatureCard(Document):
    format_version: Literal[1] = 1
    encoder: EncoderCard
    tiling: Tiling | None
    engine: str


@dataclass(frozen=True)
class Features:
    cohort: pd.DataFrame
    values: Floats
    """The values are memory-mapped, with one row for each row of the cohort."""
    card: FeatureCard | None


@contextmanager
def open_features(table: Path, path: Path) -> Iterator[Features]:
    """`path` is a NumPy file, a folder that `embed` wrote, or a folder with an HDF5 or PyTorch file for each slide."""
    cohort = read_cohort(table)
    path = path / "features.npy" if (path / "features.npy").exists() else path
    if not path.is_dir():
        yield read_features(path, cohort)
        return
    with gathered(path, table, cohort) as (tiles, values):
        _require_finite(values, tiles, path)
        yield Features(tiles, values, None)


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
    cohort = _in_feature_order(cohort, path)
    _require_finite(values, cohort, path)
    return Features(cohort, values, _read_card(path.with_suffix(".json"), values.shape))


def _in_feature_order(cohort: pd.DataFrame, path: Path) -> pd.DataFrame:
    if ROW_COLUMN not in cohort:
        return cohort
    # A spreadsheet may group the thousands or add decimals, and 1,000 can be either. Only one reading has every row.
    readings = (cohort[ROW_COLUMN].str.replace(marks, "", regex=True) for marks in (r"[.,]0+$|[.,\s'’]", r"[.,\s'’]"))
    numbers = [pd.to_numeric(text, errors="coerce") for text in readings]
    rows, wrong = min(
        ((each, ~each.isin(range(len(cohort))) | each.duplicated()) for each in numbers), key=lambda pair: pair[1].sum()
    )
    if wrong.any():
        raise CohortError(f"Line {wrong.idxmax()} of the cohort has no {ROW_COLUMN} of its own in {path}; embed again.")
    return cohort.iloc[rows.argsort()]


def _require_finite(values: Floats, cohort: pd.DataFrame, path: Path) -> None:
    for start in range(0, len(values), CHUNK_ROWS):
        if not (finite := np.isfinite(values[start : start + CHUNK_ROWS]).all(axis=1)).all():
            line = cohort.index[start + finite.argmin()]
            raise CohortError(f"{path} has non-finite values for line {line} of the cohort; embed that row again.")


def _read_card(path: Path, shape: tuple[int, ...]) -> FeatureCard | None:
    if not path.exists():
        return None
    card = FeatureCard.parse(path.read_bytes(), path, CohortError)
    if card.encoder.width != shape[1]:
        raise CohortError(f"{path} describes features of another width; embed again, or remove it.")
    return card
