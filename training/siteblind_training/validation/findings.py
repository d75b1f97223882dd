"""The format of a validation's `report.json`."""

from typing import Literal

from pydantic import Field

from siteblind._util.documents import Document
from siteblind.model.card import Call, ModelIdentity


class Estimate(Document):
    value: float
    interval: tuple[float, float]
    """This is the 95% interval, found by resampling patients."""


class Figures(Document):
    """These are the figures of slides, or of patients. One is None if a class that it needs is absent."""

    count: int
    """So many have a score. Sensitivity and specificity count the others too, as not called."""
    auc: Estimate | None
    sensitivity: Estimate | None
    specificity: Estimate | None
    calibration_error: Estimate | None
    brier: Estimate | None


class Calls(Document):
    """This counts what `score` would have said of some slides. Those without tissue count as failed."""

    positive: int
    negative: int
    no_call: int
    failed: int


class Group(Document):
    slides: Figures
    patients: Figures
    labels: dict[str, int]
    """This counts the slides of each class."""
    unfamiliar: int
    """So many of the slides are unlike the training data. Format 1 counted them as if they got a call."""
    calls: dict[Call, Calls] | None = Field(None, exclude_if=lambda calls: calls is None)
    """These are by the right call, for a model that makes calls."""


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
    format_version: Literal[1, 2] = 2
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
    """This counts by cause the slides that have no label or no score."""
    overall: Group
    hospitals: dict[str, Hospital]
    worst_errors: list[Mistake]
