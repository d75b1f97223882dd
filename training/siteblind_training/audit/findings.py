"""The format of `report.json`. A figure is None where the cohort is too small to give it."""

from typing import Literal

from pydantic import Field

from siteblind._util.documents import Document


class Figure(Document):
    mean: float | None
    std: float | None
    """This is the standard deviation over the folds."""
    interval: tuple[float, float] | None = None
    """This is the 95% interval, found by resampling patients."""


class Hospital(Document):
    """Scores at a hospital that training left out."""

    name: str
    patients: int
    accuracy: float | None
    auc: float | None
    calibration_error: float | None


class Confounded(Document):
    """Balanced accuracy as class and hospital go from independent to fully confounded in training."""

    confounding: list[float]
    accuracy: list[float]
    drop: float | None


class MethodFindings(Document):
    figures: dict[str, Figure]
    left_out: list[Hospital]
    confounded: Confounded | None


class SweepPoint(Document):
    strength: float
    adversary_auc: float | None
    probe_auc: float | None
    disease_accuracy: float | None


class TaskFindings(Document):
    transfer: float | None
    """This is the AUC of a classifier that was trained at other hospitals."""
    shortcut: float | None
    """This is the AUC after training in which the hospital gave the answer away. Under 0.5, it was learned instead."""


class ProfileFindings(Document):
    hospital: float | None
    tasks: dict[str, TaskFindings]


class FeatureSet(Document):
    name: str
    width: int
    verdict: str
    methods: dict[str, MethodFindings]
    sweep: list[SweepPoint]
    profiles: dict[str, ProfileFindings] | None = Field(None, exclude_if=lambda found: found is None)
    """Format 1 lacks this. It is empty if too few hospitals are large enough."""


class Report(Document):
    format_version: Literal[1, 2, 3] = 3
    """Before format 3, the disease figures of the two adaptors were those of their heads, not of their embeddings."""
    rows: int
    rows_used: int
    filtered: bool
    """This says whether a zero-shot filter chose the training tiles. Only `filtered_*` figures are judged on such."""
    patients: int
    classes: list[str]
    sites: list[str]
    patient_counts: list[list[int]]
    """There is a row for each site and a column for each class."""
    folds: int
    seed: int
    feature_sets: list[FeatureSet]
