"""When two spellings name the same patient, hospital or class."""

import re
import unicodedata
from collections.abc import Sequence

WHOLE_NUMBER = re.compile(r"'?(\d+|\d{1,3}(?:,\d{3})+)(?:[.,]0{1,2}|\.0+)?", re.ASCII)


def plain_name(name: str) -> str:
    """Return a name without its case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def whole_number(name: str) -> str | None:
    """Return the digits of a whole number however a spreadsheet wrote it: 007, '007, 7.0 and 7,00 all give 7."""
    found = WHOLE_NUMBER.fullmatch(name)
    return found and (found[1].replace(",", "").lstrip("0") or "0")


def name_key(name: str) -> str:
    """Return the form in which names are compared."""
    return whole_number(plain := plain_name(name)) or plain


def find_name(name: str, known: Sequence[str]) -> str | None:
    """Return the known spelling of a name. An equal one comes first, as an earlier release kept 07 and 7 apart."""
    key = name_key(name)
    return name if name in known else next((each for each in known if name_key(each) == key), None)
