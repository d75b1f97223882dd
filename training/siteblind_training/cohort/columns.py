"""A cohort: for each row, the slide, patient, hospital and diagnosis."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path

import pandas as pd

from siteblind.errors import CohortError
from siteblind.model.card import plain_name
from siteblind_training.cohort.table import read_table

PLACEHOLDERS = ("", "na", "n/a", "#n/a", "nan", "null")
"""These mean that a value is missing, as do TCGA's words in square brackets and the GDC's dashes."""
OTHER_PLACEHOLDERS = re.compile(r"\[[a-z ]+\]|'?-+|\?+|<na>|not (available|reported|applicable)")
ALIASES = {
    "slide": ("slide_id", "slideid", "slide_name", "filename", "file_name"),
    "patient": ("case_id", "caseid", "patient_id", "patientid", "case", "case_submitter_id", "subject_id", "subject"),
}
"""CLAM, STAMP and the GDC call the columns so. Our own name comes first where a table has several."""
KNOWN_COLUMNS = ("site", "label", "path", *ALIASES, *chain(*ALIASES.values()))

log = logging.getLogger(__name__)

# Columns that `embed` adds.
ROW_COLUMN = "feature_row"
"""This column keeps rows and features together, should the table be sorted in a spreadsheet."""
ZERO_SHOT_COLUMN, KEPT, DROPPED = "zero_shot", "kept", "dropped"


def read_cohort(
    path: Path, also_required: Sequence[str] = (), for_training: bool = True, label: str | None = None
) -> pd.DataFrame:
    """Return the checked table, indexed by line number, with `slide`, `patient`, `site` and `label`.

    A label may be missing, and is then empty. Unless the table is `for_training`, so may the site.
    `label` names the column to take the labels from.
    """
    required = [*["site"] * for_training, *also_required, *([plain_column(label.strip().lower())] if label else [])]
    cohort = read_table(path, required, plain_column, KNOWN_COLUMNS)
    if label:
        cohort["label"] = cohort[required[-1]]
    return checked_cohort(cohort, path, also_required, for_training)


def checked_cohort(
    cohort: pd.DataFrame, path: Path | str, also_required: Sequence[str] = (), for_training: bool = True
) -> pd.DataFrame:
    """Complete and check a table of text in place, as `read_cohort` does. `path` names it in messages."""
    _adopt_aliases(cohort)
    if "slide" not in cohort and "path" not in cohort:
        raise CohortError(f"{path} has no column slide; add one, so that a slide's rows can be kept together.")
    _fill_from(cohort, "slide", "path")
    if for_training:
        _warn_of_missing_patients(cohort)
    _fill_from(cohort, "patient", "slide")
    for column in ("site", "label"):
        cohort[column] = cohort[column].mask(is_missing(cohort[column]), "") if column in cohort else ""
    for column in ("slide", "patient", "site", "label"):
        cohort[column] = _in_one_form(cohort[column])
    for column in ("slide", *["site"] * for_training, *also_required):
        _require_values(cohort[column], path)
    for column in ("patient", "site", "label"):
        _require_one_spelling(cohort[column], path)
    for column in ("site", "patient"):
        require_one_per_slide(cohort, column, path)
    if ZERO_SHOT_COLUMN in cohort:
        cohort[ZERO_SHOT_COLUMN] = cohort[ZERO_SHOT_COLUMN].str.lower()
        if not (known := cohort[ZERO_SHOT_COLUMN].isin([KEPT, DROPPED])).all():
            raise CohortError(f"{path}, line {known.idxmin()}: {ZERO_SHOT_COLUMN} must be {KEPT} or {DROPPED}.")
    return cohort


def is_placeholder(value: str) -> bool:
    return value.lower() in PLACEHOLDERS or bool(OTHER_PLACEHOLDERS.fullmatch(value.lower()))


def require_one_per_slide(cohort: pd.DataFrame, column: str, path: Path | str) -> None:
    first = cohort.groupby("slide")[column].transform("first")
    if (clash := cohort[column] != first).any():
        line = clash.idxmax()
        earlier = (cohort.slide == cohort.slide[line]).idxmax()
        raise CohortError(f"{path}, line {line}: this slide has another {column} on line {earlier}; correct one.")


@lru_cache(maxsize=64)
def plain_column(name: str) -> str:
    """Spell a column that we know as we do, so that "Feature row" is `feature_row`. Leave any other as it is."""
    plain = re.sub(r"[\s.-]+", "_", name)
    return plain if plain in (*KNOWN_COLUMNS, ROW_COLUMN, ZERO_SHOT_COLUMN) else name


def _adopt_aliases(cohort: pd.DataFrame) -> None:
    for column, aliases in ALIASES.items():
        if column not in cohort and (alias := next((name for name in aliases if name in cohort), None)):
            cohort[column] = cohort[alias]


def _warn_of_missing_patients(cohort: pd.DataFrame) -> None:
    unnamed = cohort.slide[is_missing(cohort.patient)] if "patient" in cohort else cohort.slide
    if len(unnamed):
        log.warning(
            "%s slides name no patient, so each counts as a patient of its own. If two are from one patient, held-out "
            "figures will be too good; add a `patient` column.",
            f"{unnamed.nunique():,}",
        )


def _in_one_form(values: pd.Series) -> pd.Series:
    """Give one spelling to text that differs only in its Unicode form, as macOS and Windows write accents."""
    spellings: dict[str, str] = {}
    forms = {
        value: (unicodedata.normalize("NFKC", value), unicodedata.normalize("NFC", value))
        for value in dict.fromkeys(values)
    }
    return values.map({value: spellings.setdefault(*form) for value, form in forms.items()}.__getitem__)


def _fill_from(cohort: pd.DataFrame, column: str, fallback: str) -> None:
    if column not in cohort:
        cohort[column] = cohort[fallback]
    elif fallback in cohort:
        cohort[column] = cohort[column].mask(is_missing(cohort[column]), cohort[fallback])


def is_missing(values: pd.Series) -> pd.Series:
    """Mark the values that are placeholders."""
    return values.isin(list(filter(is_placeholder, values.unique())))


def _require_values(values: pd.Series, path: Path | str) -> None:
    if (missing := is_missing(values)).any():
        raise CohortError(f"{path}, line {missing.idxmax()}: no {values.name}; fill it in, or remove the row.")


def _require_one_spelling(values: pd.Series, path: Path | str) -> None:
    first_lines: dict[str, int] = {}
    for line, value in values.drop_duplicates().items():
        earlier = first_lines.setdefault(_plain(value), line)
        if earlier != line:
            # A patient's id stays out of the message, which may be logged.
            spellings = "" if values.name == "patient" else f" ('{value}' and '{values[earlier]}')"
            raise CohortError(
                f"{path}, line {line}: the {values.name} differs from line {earlier} only in case or spacing"
                f"{spellings}; spell them alike."
            )


def _plain(value: str) -> str:
    return "".join(filter(str.isprintable, plain_name(value))).rstrip(".")
