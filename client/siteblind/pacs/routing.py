"""Chooses a slide's model by its DICOM attributes."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

from pydicom.multival import MultiValue
from pydicom.sequence import Sequence

from siteblind.pacs.config import Config, Rule

USING_SUBSTANCE = ("424361007", "G-C350")
"""In SNOMED CT, and in the retired SNOMED RT."""
STAINING = ("127790008", "P3-00003")
SPECIMEN_KEYWORDS = (
    "SpecimenShortDescription",
    "SpecimenDetailedDescription",
    "SpecimenTypeCodeSequence",
    "PrimaryAnatomicStructureSequence",
)


def route(config: Config, headers: list[Any], sender: str) -> Rule | None:
    """The first rule that matches. Without rules, every slide goes to the only model."""
    rules = config.rules or [Rule(model=next(iter(config.models)))]
    return next((rule for rule in rules if any(_matches(rule, header, sender) for header in headers)), None)


def _matches(rule: Rule, header: Any, sender: str) -> bool:
    specimens = header.get("SpecimenDescriptionSequence") or ()
    descriptions = [specimen.get(keyword) for specimen in specimens for keyword in SPECIMEN_KEYWORDS]
    conditions = [
        (rule.sender, [sender]),
        (rule.stain, [stain for specimen in specimens for stain in _stains(specimen)]),
        (rule.specimen, [header.get("BodyPartExamined"), *descriptions]),
        *((patterns, [header.get(keyword)]) for keyword, patterns in rule.attributes.items()),
    ]
    return all(
        patterns is None or any(fnmatchcase(text, each.casefold()) for text in _texts(values) for each in patterns)
        for patterns, values in conditions
    )


def _stains(specimen: Any) -> Iterator[Any]:
    for step in specimen.get("SpecimenPreparationSequence") or ():
        items = step.get("SpecimenPreparationStepContentItemSequence") or ()
        if any(_has_code(item, "ConceptCodeSequence", STAINING) for item in items):
            substances = (item for item in items if _has_code(item, "ConceptNameCodeSequence", USING_SUBSTANCE))
            yield from (item.get("ConceptCodeSequence") or item.get("TextValue") for item in substances)


def _has_code(item: Any, keyword: str, codes: tuple[str, ...]) -> bool:
    return any(code.get("CodeValue") in codes for code in item.get(keyword) or ())


def _texts(values: Iterable[Any]) -> Iterator[str]:
    """A code matches by its value or by its meaning."""
    for value in values:
        if isinstance(value, Sequence):
            yield from _texts(code.get(part) for code in value for part in ("CodeValue", "CodeMeaning"))
        elif isinstance(value, MultiValue):
            yield from _texts(value)
        elif value is not None:
            yield str(value).strip().casefold()
