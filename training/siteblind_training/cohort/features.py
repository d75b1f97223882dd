"""Features on disk: `features.npy`, and beside it `features.json`, which says how they were made."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from siteblind._util.documents import Document
from siteblind.errors import CohortError
from siteblind.model.card import EncoderCard, ModelCard, Tiling
from siteblind.types import Floats, Integers
from siteblind_training.cohort.columns import ROW_COLUMN, read_cohort
from siteblind_training.cohort.feature_files import first_difference, gathered

CHUNK_ROWS = 8192


class FeatureCard(Document):
    format_version: Literal[1] = 1
    encoder: EncoderCard
    tiling: Tiling | None
    engine: str
    stain: str | None = Field(None, exclude_if=lambda stain: stain is None)
    """This is stated only if most of the slides clearly were not H&E."""


@dataclass(frozen=True)
class Features:
    cohort: pd.DataFrame
    values: Floats
    """The values are memory-mapped, with one row for each row of the cohort."""
    card: FeatureCard | None
    table: Path | str = "The cohort"
    """This names the cohort in messages."""
    made_by: dict[str, str] = field(default_factory=dict)
    """A folder's files all say this of their extractor and tiling."""


@contextmanager
def open_features(
    table: Path | str, path: Path | str, for_training: bool = True, label: str | None = None
) -> Iterator[Features]:
    """`path` is a NumPy file, a folder that `embed` wrote, or a folder with an HDF5 or PyTorch file for each slide."""
    table, path = Path(table), Path(path)
    cohort = read_cohort(table, for_training=for_training, label=label)
    if matrix := matrix_file(path):
        yield replace(read_features(matrix, cohort), table=table)
        return
    with gathered(path, table, cohort) as (tiles, values, made_by):
        require_finite(values, tiles, path)
        yield Features(tiles, values, None, table, made_by)


def read_features(path: Path, cohort: pd.DataFrame) -> Features:
    values = open_matrix_file(path, len(cohort))
    if ROW_COLUMN in cohort:
        cohort = cohort.iloc[feature_rows(cohort[ROW_COLUMN], path).argsort()]
    require_finite(values, cohort, path)
    return Features(cohort, values, read_feature_card(path, values.shape[1]))


def matrix_file(path: Path) -> Path | None:
    """Return the NumPy file that a path names, or None for a folder with a file for each slide."""
    path = path / "features.npy" if (path / "features.npy").exists() else path
    return None if path.is_dir() else path


def open_matrix_file(path: Path, rows: int) -> Floats:
    try:
        values: Floats = np.lib.format.open_memmap(path, mode="r")  # Never unpickles.
    except ValueError as error:
        raise CohortError(f"{path} is not a whole NumPy array of numbers; save it with numpy.save.") from error
    if values.ndim != 2 or values.dtype.kind not in "fiu" or not values.shape[1]:
        raise CohortError(f"{path} holds {values.dtype} of shape {values.shape}; give numbers as rows by features.")
    if len(values) != rows:
        raise CohortError(
            f"{path} has {len(values):,} rows but the cohort has {rows:,}; "
            "give the cohort.csv that was written with these features."
        )
    return values


def feature_rows(stated: pd.Series, path: Path) -> Integers:
    """Return each line's row in the matrix. `stated` is the table's column of them, indexed by line."""
    # A spreadsheet may group the thousands or add decimals, and 1,000 can be either. Only one reading has every row.
    first_wrong = []
    for marks in (r"[.,]0+$|[.,\s'’]", r"[.,\s'’]"):
        rows = pd.to_numeric(stated.str.replace(marks, "", regex=True), errors="coerce")
        if not (wrong := ~rows.isin(range(len(stated))) | rows.duplicated()).any():
            return np.asarray(rows, np.int64)
        first_wrong.append(wrong.idxmax())
    raise CohortError(f"Line {max(first_wrong)} of the cohort has no {ROW_COLUMN} of its own in {path}; embed again.")


def require_fit(model: ModelCard, width: int, card: FeatureCard | None, made_by: dict[str, str] | None = None) -> None:
    """Refuse features that were not made as the model's own were, as far as they say."""
    if width != model.feature_width:
        raise CohortError(
            f"The features are {width} wide, but {model.name} takes {model.feature_width}; use its encoder."
        )
    if difference := first_difference(made_by or {}, model.made_by):
        raise CohortError(f"The features are not made as those of {model.name} were: {difference}; extract them again.")
    if card and model.encoder and not (model.encoder.describes(card.encoder) or card.encoder.describes(model.encoder)):
        raise CohortError(f"The features are not from {model.encoder.name} as {model.name} has it; embed them again.")
    if card and card.tiling and model.tiling and card.tiling != model.tiling:
        raise CohortError(
            f"The features are of another tiling than those of {model.name}; embed them as its card says."
        )


def require_finite(values: Floats, cohort: pd.DataFrame, path: Path | str) -> None:
    for start in range(0, len(values), CHUNK_ROWS):
        if not (finite := np.isfinite(values[start : start + CHUNK_ROWS]).all(axis=1)).all():
            line = cohort.index[start + finite.argmin()]
            raise CohortError(
                f"{path} has non-finite values (NaN or inf) for line {line} of the cohort; embed that row again."
            )


def read_feature_card(matrix: Path, width: int) -> FeatureCard | None:
    if not (path := matrix.with_suffix(".json")).exists():
        return None
    card = FeatureCard.parse(path.read_bytes(), path, CohortError)
    if card.encoder.width != width:
        raise CohortError(f"{path} describes features of another width; embed again, or remove it.")
    return card
