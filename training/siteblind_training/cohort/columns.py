"""A cohort: for each row, the slide, patient, hospital and diagnosis."""

import logging
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path

import pandas as pd

from siteblind.errors import CohortError
from siteblind.model.names import name_key, whole_number
from siteblind_training.cohort.spelling import in_one_spelling, is_missing, require_one_spelling
from siteblind_training.cohort.table import read_table

ALIASES = {
    "slide": ("slide_id", "slideid", "slide_name", "filename", "file_name"),
    "site": (
        *("hospital", "centre", "center", "institution", "tissue_source_site"),
        *("site_id", "site_name", "hospital_id", "hospital_name", "centre_id", "center_id", "medical_center"),
    ),
    "patient": ("case_id", "caseid", "patient_id", "patientid", "case", "case_submitter_id", "subject_id", "subject"),
}
"""CLAM, STAMP and the GDC call the columns so. Our own name comes first where a table has several."""
KNOWN_COLUMNS = ("label", "path", *ALIASES, *chain(*ALIASES.values()))

log = logging.getLogger(__name__)

NAMES_PATIENT = "Names patient"
"""A checked cohort has this column, which is False where the slide's id stands in for the patient's."""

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
    required = [*also_required, *([plain_column(label.strip().lower())] if label else [])]
    cohort = read_table(path, required, plain_column, KNOWN_COLUMNS)
    if label:
        cohort["label"] = cohort[required[-1]]
    return checked_cohort(cohort, path, also_required, for_training)


def checked_cohort(
    cohort: pd.DataFrame, path: Path | str, also_required: Sequence[str] = (), for_training: bool = True
) -> pd.DataFrame:
    """Complete and check a table of text in place, as `read_cohort` does. `path` names it in messages."""
    _complete(cohort, path, for_training)
    _require_plain_patients(cohort, path)
    for column in ("slide", "patient", "site", "label"):
        cohort[column] = in_one_spelling(cohort[column], keep_zeros=column == "slide")
    for column in ("slide", *["site"] * for_training, *also_required):
        _require_values(cohort[column], path)
    for column in ("patient", "site", "label"):
        require_one_spelling(cohort[column], path)
    for column in ("site", "patient"):
        require_one_per_slide(cohort, column, path)
    if ZERO_SHOT_COLUMN in cohort:
        cohort[ZERO_SHOT_COLUMN] = cohort[ZERO_SHOT_COLUMN].str.lower()
        if not (known := cohort[ZERO_SHOT_COLUMN].isin([KEPT, DROPPED])).all():
            raise CohortError(f"{path}, line {known.idxmin()}: {ZERO_SHOT_COLUMN} must be {KEPT} or {DROPPED}.")
    return cohort


def _complete(cohort: pd.DataFrame, path: Path | str, for_training: bool) -> None:
    for column in ALIASES:
        if alias := column_for(column, list(cohort.columns)):
            cohort[column] = cohort[alias]
    if for_training and "site" not in cohort:
        raise CohortError(f"{path} has no column site; add one, with each row's hospital.")
    if "slide" not in cohort and "path" not in cohort:
        raise CohortError(f"{path} has no column slide; add one, so that a slide's rows can be kept together.")
    _fill_from(cohort, "slide", "path")
    cohort[NAMES_PATIENT] = ~is_missing(cohort.patient) if "patient" in cohort else False
    if for_training:
        _warn_of_missing_patients(cohort)
    _fill_from(cohort, "patient", "slide")
    for column in ("site", "label"):
        cohort[column] = cohort[column].mask(is_missing(cohort[column]), "") if column in cohort else ""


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


def column_for(name: str, header: Sequence[str]) -> str | None:
    """Return the column that holds the slides, patients or sites, under our name for it or another."""
    return next((each for each in (name, *ALIASES[name]) if each in header), None)


def _require_plain_patients(cohort: pd.DataFrame, path: Path | str) -> None:
    """Refuse ids that may or may not be one patient's. They stay out of the message, which may be logged."""
    people = cohort[["patient", "site"]].drop_duplicates()
    if (rounded := people.patient.str.fullmatch(r"\d[.,]\d+[eE]\+\d+")).any():
        raise CohortError(
            f"{path}, line {rounded.idxmax()}: the patient's id is written as a power of ten, which has lost its last "
            "digits; format that column as text, and fill it in again."
        )
    numbered = people.assign(number=people.patient.map(whole_number)).dropna()
    for _, alike in numbered[numbered.number.duplicated(keep=False)].groupby("number"):
        if alike.patient.nunique() > 1 and alike.site.map(name_key).nunique() > 1:
            raise CohortError(
                f"{path}, lines {', '.join(map(str, alike.index[:10]))}: the patients' ids are the same number, "
                "spelled differently and at different sites; spell them alike if they are one person, or add a prefix."
            )


def _warn_of_missing_patients(cohort: pd.DataFrame) -> None:
    if len(unnamed := cohort.slide[~cohort[NAMES_PATIENT]]):
        log.warning(
            "%s slides name no patient, so each counts as a patient of its own. If two are from one patient, held-out "
            "figures will be too good; add a `patient` column.",
            f"{unnamed.nunique():,}",
        )


def _fill_from(cohort: pd.DataFrame, column: str, fallback: str) -> None:
    if column not in cohort:
        cohort[column] = cohort[fallback]
    elif fallback in cohort:
        cohort[column] = cohort[column].mask(is_missing(cohort[column]), cohort[fallback])


def _require_values(values: pd.Series, path: Path | str) -> None:
    if (missing := is_missing(values)).any():
        raise CohortError(f"{path}, line {missing.idxmax()}: no {values.name}; fill it in, or remove the row.")
