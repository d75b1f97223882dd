"""Finds the profile of each row of a table."""

from pathlib import Path

import numpy as np
import pandas as pd

from siteblind.errors import CohortError, ModelError
from siteblind.model.card import ModelCard
from siteblind.model.names import name_key
from siteblind.types import Integers
from siteblind_training.cohort.spelling import is_placeholder


def profile_numbers(card: ModelCard, sites: pd.Series, table: Path | str, required: bool = True) -> Integers:
    """Return each row's number, as `ModelCard.profile_number` does. `sites` is indexed by line."""
    numbers = {}
    for line, site in sites.drop_duplicates().items():
        try:
            numbers[site] = 0 if is_placeholder(site) else card.profile_number(site, required and bool(card.profiles))
        except ModelError as error:
            raise CohortError(f"{table}, line {line}: {error}") from error
    return np.asarray(sites.map(numbers), np.int64)


def require_no_unread_sites(card: ModelCard, rows: pd.DataFrame, table: Path | str) -> None:
    """Refuse a table that names no site, yet has the model's hospitals in a column whose name we do not know."""
    if "site" in rows and (rows.site != "").any():
        return
    known = {key for profile in card.profiles if not (key := name_key(profile.name)).isdigit()}
    for column in rows.columns.difference(["slide", "patient", "label", "path"]):
        if known & {name_key(str(value)) for value in rows[column].unique()[:10_000]}:
            raise CohortError(f"{table} has no column site, but has hospitals in the column {column}; rename that one.")
