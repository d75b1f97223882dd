"""Fits text into DICOM's length limits, which validators and many archives count in bytes."""

import re

from pydicom import Dataset
from pydicom.charset import python_encoding

UTF_8 = "ISO_IR 192"
SINGLE_BYTE_SETS = tuple(f"ISO_IR {number}" for number in (100, 101, 144, 126, 127, 138, 148, 110))
LIMITS = {"SH": 16, "LO": 64, "PN": 64, "ST": 1024, "LT": 10240, "UT": 2**32, "UC": 2**32}
MAY_BE_SHORTENED = re.compile("Description|Meaning|Comments|InstitutionName|Label")


def line(text: str, limit: int = LIMITS["LO"]) -> str:
    """Fit text into a DICOM Long String, in which a backslash would begin a second value."""
    return re.sub(r"[\\\x00-\x1f\x7f]", " ", text).encode()[:limit].decode(errors="ignore").strip() or "-"


def choose_character_set(dataset: Dataset) -> None:
    """Use UTF-8, unless some text is too long in it and all fits a set with one byte for each letter.

    Failing that, descriptions are shortened. A name or an identifier never is.
    """
    texts = [each for each in dataset.iterall() if each.VR in LIMITS and each.value]
    too_long = [each for each in texts if each.VM == 1 and len(str(each.value).encode()) > LIMITS[each.VR]]
    letters = "".join(str(each.value) for each in texts) if too_long else ""
    fitting = (
        name for name in SINGLE_BYTE_SETS if len(letters.encode(python_encoding[name], "ignore")) == len(letters)
    )
    dataset.SpecificCharacterSet = next(fitting, UTF_8) if too_long else UTF_8
    for each in texts:
        if each.VR == "PN" and each.VM == 1:
            each.value = str(each.value)  # A name remembers the bytes that it was read from.
    for each in too_long if dataset.SpecificCharacterSet == UTF_8 else ():
        if MAY_BE_SHORTENED.search(each.keyword):
            each.value = line(each.value, LIMITS[each.VR])
