"""The format of a validation's `report.json`."""

from typing import Literal

from siteblind._util.documents import Document
from siteblind.model.card import ModelIdentity


class Estimate(Document):
    value: float
    interval: tuple[float, float]
    """This is the 95% interval, found by resampling patients."""


class Figures(Document):
    """These are the figures of slides, or of patients. One is None if a class that it needs is absent."""

    count: int
    auc: Estimate | None
    sensitivity: Estimate | None
    specificity: Estimate | None
    calibration_error: Estimate | None
    brier: Estimate | None


class Group(Document):
    slides: Figures
    patients: Figures
    labels: dict[str, int]
    """This counts the slides of each class."""
    unfamiliar: int
    """So many of the slides are unlike the training data. They count in the figures, though they would get no call."""


class Hospital(Group):
    profile: str | None


class Mistake(Document):
    slide: str
    site: str
    label: str
    predicted: str
    score: float
    """This is the slide's score for its own label."""


class ValidationReport(Document):
    format_version: Literal[1] = 1
    model: ModelIdentity
    positive: str | None
    """The figures are for this class against the rest. If it is None, they are means over the classes."""
    threshold: float | None
    """If this is None, a slide counts as its highest-scoring class."""
    is_known_external: bool
    """This is False for a model that did not record its patients, so that no overlap could be looked for."""
    unplaced: int
    """So many slides were searched for a focus without knowing which tiles touch."""
    left_out: dict[str, int]
    """This counts by cause the slides that are in no figure."""
    overall: Group
    hospitals: dict[str, Hospital]
    worst_errors: list[Mistake]
