"""Chooses a slide's model by its DICOM attributes."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

from pydicom.multival import MultiValue
from pydicom.sequence import Sequence

from siteblind.gateway.config import Config, Rule
from siteblind.slides.dicom.stains import staining_substances

SPECIMEN_TEXTS = ("SpecimenShortDescription", "SpecimenDetailedDescription")
SPECIMEN_CODES = ("SpecimenTypeCodeSequence", "PrimaryAnatomicStructureSequence")


def route(config: Config, headers: list[Any], sender: str) -> Rule | None:
    """Return the first rule that matches. Without rules, every slide goes to the only model."""
    rules = config.rules or [Rule(model=next(iter(config.models)))]
    return next((rule for rule in rules if any(_matches(rule, header, sender) for header in headers)), None)


def _matches(rule: Rule, header: Any, sender: str) -> bool:
    specimens = header.get("SpecimenDescriptionSequence") or ()
    descriptions = [specimen.get(keyword) for specimen in specimens for keyword in SPECIMEN_TEXTS + SPECIMEN_CODES]
    conditions = [
        (rule.sender, [sender]),
        (rule.stain, list(staining_substances(header))),
        (rule.specimen, [header.get("BodyPartExamined"), *descriptions]),
        *((patterns, [header.get(keyword)]) for keyword, patterns in rule.attributes.items()),
    ]
    return all(
        patterns is None or any(fnmatchcase(text, each.casefold()) for text in _texts(values) for each in patterns)
        for patterns, values in conditions
    )


def _texts(values: Iterable[Any]) -> Iterator[str]:
    """Yield the texts to match against. A DICOM code gives both its value and its meaning."""
    for value in values:
        if isinstance(value, Sequence):
            yield from _texts(code.get(part) for code in value for part in ("CodeValue", "CodeMeaning"))
        elif isinstance(value, MultiValue):
            yield from _texts(value)
        elif value is not None:
            yield str(value).strip().casefold()
