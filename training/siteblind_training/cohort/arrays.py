"""Features and their cohort from a Python program's arrays and data frames, checked as a table's are."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from siteblind._util.files import short_digest
from siteblind.types import Floats
from siteblind_training.cohort.columns import checked_cohort
from siteblind_training.cohort.features import Features, require_finite

FLOATS = (np.float32, np.float64, np.float16)
ORIGIN = "The data (rows count from 0)"
ONE_HOSPITAL = "one hospital"
"""This is the site of all rows, if scikit-learn's tools fit the estimator without any."""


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
    if isinstance(values, pd.DataFrame) and len(values.select_dtypes(exclude=["number", "bool"]).columns):
        raise TypeError("The features must all be numbers; give ids, sites and labels as their own arguments.")
    values = values.values if isinstance(values, Features) else values
    matrix = check_array(values, dtype=FLOATS, ensure_all_finite=False, ensure_2d=False, allow_nd=True)
    if matrix.ndim != 2:
        raise ValueError(f"Expected features as rows by columns, not in the shape {matrix.shape}. Reshape your data.")
    return np.asarray(matrix)


def as_text(column: Any, name: str, rows: int) -> list[str]:
    """Spell each value as a table would. None and NaN become empty, and 1.0 becomes 1."""
    values = np.full(rows, column, object) if isinstance(column, str) else np.asarray(column, object)
    if values.shape != (rows,):
        raise ValueError(f"`{name}` must have a value for each of the {rows:,} rows, not the shape {values.shape}.")
    codes, distinct = pd.factorize(values)
    spelled = [str(int(each) if isinstance(each, float) and each.is_integer() else each).strip() for each in distinct]
    return list(np.array([*spelled, ""], object)[codes])
