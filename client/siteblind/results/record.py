"""A slide's record, which is the format of `NAME.json`."""

from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from siteblind._util.documents import Document
from siteblind.model.card import Call, ModelIdentity, ScoreKind, Tiling
from siteblind.model.choices import NO_CALL_TEXT, NoCall
from siteblind.status import Status
from siteblind.tiler.job import Geometry


class Provenance(Document):
    siteblind: str = Field(default_factory=lambda: version("siteblind"))
    created: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    engine: str
    tiling: Tiling
    source_id: str
    """This is a digest of the slide's path, which itself could identify a patient."""
    inputs_id: str
    """A rerun compares this digest of the settings to see whether there is work to do."""
    content_id: str | None = None
    """This digest of the slide's content still identifies it after a move."""
    files_id: str | None = None
    """This digest of its files' sizes and times shows a change that the sampled content may not."""


KEY_ORDER = (
    "format_version", "name", "status", "site", "profile", "mask", "tiles", "tissue_scored", "dropped", "probabilities",
    "score_kind", "positive", "call", "no_call", "threshold", "area_mm2", "largest_focus_mm", "unfamiliar",
    "unfamiliarity", "annotations", "error", "model", "geometry", "provenance",
)  # fmt: skip
SINCE_FORMAT_2 = (
    "site", "profile", "mask", "tissue_scored", "content_id", "files_id", "score_kind", "positive", "call", "threshold",
    "largest_focus_mm", "annotations",
)  # fmt: skip


class Findings(Document):
    """What the model found in a slide, or in one annotation of it."""

    tiles: int
    probabilities: dict[str, float]
    """The classes are in the order of the tiles' probabilities."""
    call: Call | None = None
    no_call: NoCall | None = None
    """This says why a model that makes calls made none. Format 2 lacks it, and had only the first cause."""
    area_mm2: dict[str, float] | None
    largest_focus_mm: float | None = None
    unfamiliar: bool
    unfamiliarity: float
    """This is the distance from the training data, as a multiple of the model's threshold."""


class AnnotationRecord(Document):
    name: str | None
    classification: str | None
    findings: Findings | None
    """This is None if no scored tile lies mostly inside the annotation."""


class RecordHeader(Document):
    """What is known of a slide's result before the slide is read."""

    format_version: Literal[1, 2, 3] = 3
    name: str
    site: str | None = None
    profile: str | None = None
    """This hospital profile was used. None means the path for an unnamed hospital."""
    mask: str | None = None
    """This is the SHA-256 of the mask's file, if only its region was scored."""
    model: ModelIdentity
    provenance: Provenance

    @property
    def profile_text(self) -> str:
        return self.profile or "none (unnamed hospital)"

    @model_serializer(mode="wrap")
    def _findings_first(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = dict(sorted(serialise(self).items(), key=lambda item: KEY_ORDER.index(item[0])))
        for key in SINCE_FORMAT_2 if self.format_version == 1 else ():
            fields.pop(key, None)
            fields.get("provenance", {}).pop(key, None)
        parts = (each["findings"] for each in fields.get("annotations", ()) if each["findings"])
        for findings in (fields, *parts) if self.format_version < 3 else ():
            findings.pop("no_call", None)
        return fields


class ScoredRecord(RecordHeader, Findings):
    status: Literal[Status.SCORED] = Status.SCORED
    tissue_scored: float | None = None
    """This share of the tissue, or of the mask's region, lies in the scored tiles. Format 1 does not state it."""
    dropped: dict[str, int]
    score_kind: ScoreKind = Field(default_factory=lambda known: "share" if known.get("area_mm2") else "probability")
    """The default is what held in format 1, where only models that give shares gave areas."""
    positive: str | None = None
    threshold: float | None = None
    annotations: list[AnnotationRecord] = Field(default_factory=list)
    """These are in the order of the mask's file, if it has several."""
    error: None = None
    geometry: Geometry

    @property
    def call_text(self) -> str | None:
        """Say in words what the slide is called, if the model makes calls."""
        if self.threshold is None:
            return None
        if self.call:
            return f"{self.call} for {self.positive}"
        return f"no call, as {NO_CALL_TEXT[self.no_call or 'unfamiliar']}"

    @property
    def coverage(self) -> str | None:
        """Say in words how much was scored."""
        if self.tissue_scored is None:
            return None
        return f"{self.tissue_scored:.0%} of the {'masked region' if self.mask else 'tissue'}"


class _UnscoredRecord(RecordHeader):
    """Every record has the same keys, so a slide without scores states that it has none."""

    tiles: Literal[0] = 0
    tissue_scored: None = None
    dropped: dict[str, int] = Field(default_factory=dict)
    probabilities: None = None
    score_kind: None = None
    positive: None = None
    call: None = None
    no_call: None = None
    threshold: None = None
    area_mm2: None = None
    largest_focus_mm: None = None
    annotations: list[AnnotationRecord] = Field(default_factory=list)
    unfamiliar: None = None
    unfamiliarity: None = None


class NoTissueRecord(_UnscoredRecord):
    status: Literal[Status.NO_TISSUE] = Status.NO_TISSUE
    error: None = None
    geometry: Geometry


class FailedRecord(_UnscoredRecord):
    status: Literal[Status.FAILED] = Status.FAILED
    error: str
    geometry: None = None


SlideRecord = ScoredRecord | NoTissueRecord | FailedRecord  # `isinstance` would refuse a `type` alias.
