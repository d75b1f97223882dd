"""A column's values as people and spreadsheets write them: which mean nothing, and which mean the same."""

import re
import unicodedata
from pathlib import Path

import pandas as pd

from siteblind.errors import CohortError
from siteblind.model.names import plain_name, whole_number

PLACEHOLDERS = re.compile(r"|#?n/a|na|nan|null|<na>|\[[a-z ]+\]|'?-+|\?+|not (available|reported|applicable)")
"""These mean that a value is missing. TCGA has words in square brackets, and the GDC dashes."""


def is_placeholder(value: str) -> bool:
    return bool(PLACEHOLDERS.fullmatch(value.lower()))


def is_missing(values: pd.Series) -> pd.Series:
    """Mark the placeholders. Beside + or 2+, as in a receptor's status, a single dash is a value."""
    distinct = values.unique()
    has_plus = any(each.endswith("+") for each in distinct)
    return values.isin([each for each in distinct if is_placeholder(each) and not (has_plus and each == "-")])


def in_one_spelling(values: pd.Series, keep_zeros: bool = False) -> pd.Series:
    """Give one spelling to a whole number, and to text that differs only in how its accents are encoded.

    With `keep_zeros`, 01 and 1 stay apart, as the names of two files can.
    """

    def key(value: str) -> str:
        is_kept = keep_zeros and re.match(r"0\d", value)
        return (not is_kept and whole_number(value)) or unicodedata.normalize("NFKC", value)

    distinct, chosen = list(dict.fromkeys(values)), dict[str, str]()
    for value in sorted(distinct, key=lambda value: not value.isdigit()):  # 7 is preferred to 7.0.
        chosen.setdefault(key(value), unicodedata.normalize("NFC", value))
    return values.map({value: chosen[key(value)] for value in distinct}.__getitem__)


def require_one_spelling(values: pd.Series, path: Path | str) -> None:
    first_lines: dict[str, int] = {}
    for line, value in values.drop_duplicates().items():
        earlier = first_lines.setdefault("".join(filter(str.isprintable, plain_name(value))).rstrip("."), line)
        if earlier != line:
            # A patient's id stays out of the message, which may be logged.
            spellings = "" if values.name == "patient" else f" ('{value}' and '{values[earlier]}')"
            raise CohortError(
                f"{path}, line {line}: the {values.name} differs from line {earlier} only in case or spacing"
                f"{spellings}; spell them alike."
            )
