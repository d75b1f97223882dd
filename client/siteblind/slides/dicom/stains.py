"""What a DICOM header says of a slide's stain."""

import re
from collections.abc import Iterator
from typing import Any

from siteblind.model.choices import H_AND_E, OTHER_STAIN

STAINING, USING_SUBSTANCE = ("127790008", "P3-00003"), ("424361007", "G-C350")
"""Each is a code of SNOMED CT, and that of the retired SNOMED RT."""
NAMES_EOSIN = re.compile(r"eosin|phloxin|\bh ?(&|\+|/|and|-)? ?es?\b")
NAMES_ANOTHER = re.compile(
    r"immun|antibod|anti-|benzidin|trichrom|masson|giemsa|schiff|periodic|silver|grocott|ziehl|congo|alcian|perls"
    r"|prussian|reticulin|gieson|papanicolaou|toluidin|sirius|mucicarmin|orcein|keratin|receptor"
    r"|\b(ihc|ish|dab|pas|gms|gram|er|pr|pgr|her-?2|pd-?l1|ki-? ?67|mib-?1|(cd|ck|p|s|sox|ttf|pax)-? ?\d{1,3}[a-z]?)\b"
)


def staining_substances(header: Any) -> Iterator[Any]:
    """Yield each substance of a staining step, as a sequence of codes or as text."""
    for specimen in header.get("SpecimenDescriptionSequence") or ():
        for step in specimen.get("SpecimenPreparationSequence") or ():
            items = step.get("SpecimenPreparationStepContentItemSequence") or ()
            if any(_has_code(item, "ConceptCodeSequence", STAINING) for item in items):
                substances = (item for item in items if _has_code(item, "ConceptNameCodeSequence", USING_SUBSTANCE))
                yield from (item.get("ConceptCodeSequence") or item.get("TextValue") or "" for item in substances)


def stated_stain(header: Any) -> str | None:
    """Tell whether the header clearly names H&E or another stain. A local code or another language tells neither."""
    names = (each if isinstance(each, str) else each[0].get("CodeMeaning") for each in staining_substances(header))
    text = "; ".join(map(str, names)).casefold()
    is_h_and_e, is_other = (bool(pattern.search(text)) for pattern in (NAMES_EOSIN, NAMES_ANOTHER))
    return None if is_h_and_e == is_other else H_AND_E if is_h_and_e else OTHER_STAIN


def _has_code(item: Any, keyword: str, wanted: tuple[str, ...]) -> bool:
    return any(str(code.get("CodeValue")) in wanted for code in item.get(keyword) or ())
