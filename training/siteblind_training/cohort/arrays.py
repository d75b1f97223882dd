"""Features and their cohort from a Python program's arrays and data frames, checked as a table's are."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from siteblind._util.files import short_digest
from siteblind.types import Floats
from siteblind_training.cohort.columns import checked_cohort
from siteblind_training.cohort.features import Features, require_finite

ORIGIN = "The data (rows count from 0)"


def as_features(values: Any, for_training: bool = False, **columns: Any) -> Features:
    """Each of the `columns` has a value for each row, or one for all. `Features` pass as they are."""
    given = {name: column for name, column in columns.items() if column is not None}
    if isinstance(values, Features):
        if given:
            raise TypeError(f"These features come with their table; leave out {', '.join(given)}.")
        return values
    matrix = as_matrix(values)
    if for_training and "site" not in given:
        raise TypeError("Give each row's hospital as `site=`.")
    cohort = pd.DataFrame(
        {name: as_text(column, name, len(matrix)) for name, column in given.items()}, range(len(matrix))
    )
    if "slide" not in cohort:  # These names must differ from those of other data, or `validate` would take it for this.
        cohort["slide"] = short_digest(matrix[:100].tobytes()) + "-" + cohort.index.astype(str)
    require_finite(matrix, cohort, ORIGIN)
    return Features(checked_cohort(cohort, ORIGIN, for_training=for_training), matrix, None, ORIGIN)


def as_matrix(values: Any) -> Floats:
    if isinstance(values, str | Path):
        raise TypeError("Expected features as an array or a data frame, not a path; load them, or use `open_features`.")
    try:
        matrix = np.asarray(values.values if isinstance(values, Features) else values)
        matrix = matrix if matrix.dtype.kind == "f" else matrix.astype(np.float32)
    except TypeError, ValueError:
        raise TypeError(
            "The features must all be numbers; give ids, sites and labels as their own arguments."
        ) from None
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"Expected features as rows by columns, not in the shape {matrix.shape}.")
    return matrix


def as_text(column: Any, name: str, rows: int) -> list[str]:
    """Spell each value as a table would. None and NaN become empty, and 1.0 becomes 1."""
    values = np.full(rows, column, object) if isinstance(column, str) else np.asarray(column, object)
    if values.shape != (rows,):
        raise ValueError(f"`{name}` must have a value for each of the {rows:,} rows, not the shape {values.shape}.")
    codes, distinct = pd.factorize(values)
    spelled = [str(int(each) if isinstance(each, float) and each.is_integer() else each).strip() for each in distinct]
    return list(np.array([*spelled, ""], object)[codes])
