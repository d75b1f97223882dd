"""A slide's record, which is the format of `NAME.json`."""

from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, Literal, TypeAlias

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from siteblind._util.documents import Document
from siteblind.model.card import ModelIdentity, Tiling
from siteblind.status import Status
from siteblind.tiler.job import Geometry


class Provenance(Document):
    siteblind: str = Field(default_factory=lambda: version("siteblind"))
    created: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    engine: str
    tiling: Tiling
    source_id: str
    """This tells two slides of one name apart. It is a digest, because a path can identify a patient."""
    inputs_id: str
    """A rerun compares this digest of the slide's files and the settings to see whether there is work to do."""


KEY_ORDER = (
    *("format_version", "name", "status", "tiles", "dropped", "probabilities", "area_mm2", "unfamiliar"),
    *("unfamiliarity", "error", "model", "geometry", "provenance"),
)


class RecordHeader(Document):
    """What is known of a slide's result before the slide is read."""

    format_version: Literal[1] = 1
    name: str
    model: ModelIdentity
    provenance: Provenance

    @model_serializer(mode="wrap")
    def _findings_first(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return dict(sorted(serialise(self).items(), key=lambda item: KEY_ORDER.index(item[0])))


class ScoredRecord(RecordHeader):
    status: Literal[Status.SCORED] = Status.SCORED
    tiles: int
    dropped: dict[str, int]
    probabilities: dict[str, float]
    """The classes are in the order of the tiles' probabilities."""
    area_mm2: dict[str, float] | None
    unfamiliar: bool
    unfamiliarity: float
    """This is the slide's distance from the training data, as a multiple of the model's threshold."""
    error: None = None
    geometry: Geometry


class _UnscoredRecord(RecordHeader):
    """Every record has the same keys, so a slide without scores states that it has none."""

    tiles: Literal[0] = 0
    dropped: dict[str, int] = Field(default_factory=dict)
    probabilities: None = None
    area_mm2: None = None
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


SlideRecord: TypeAlias = ScoredRecord | NoTissueRecord | FailedRecord
