"""A slide's result. `SlideRecord` is the format of `NAME.json`."""

from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from siteblind.aliases import Floats, Integers, Mask, Pixels
from siteblind.card import ModelCard, ModelIdentity, Tiling
from siteblind.documents import Document
from siteblind.files import short_digest
from siteblind.tiler.job import Geometry


class Provenance(Document):
    siteblind: str
    created: datetime
    engine: str
    tiling: Tiling
    source_id: str
    """Tells two slides of one name apart. A digest, because a path can hold patient identifiers."""
    inputs_id: str
    """A digest of the slide's files and the settings, by which a rerun knows that there is nothing to do."""

    @classmethod
    def now(cls, slide: Path | str, engine: str, tiling: Tiling, inputs_id: str) -> Self:
        """`slide` is a path, or the UID of a series."""
        return cls(
            siteblind=version("siteblind"),
            created=datetime.now(UTC).replace(microsecond=0),
            engine=engine,
            tiling=tiling,
            source_id=short_digest(str(slide.resolve()) if isinstance(slide, Path) else slide),
            inputs_id=inputs_id,
        )


class SlideRecord(Document):
    format_version: Literal[1] = 1
    name: str
    status: Literal["scored", "no_tissue", "failed"]
    tiles: int = 0
    dropped: dict[str, int] = Field(default_factory=dict)
    """How many tiles each filter left out."""
    probabilities: dict[str, float] | None = None
    area_mm2: dict[str, float] | None = None
    unfamiliar: bool | None = None
    unfamiliarity: float | None = None
    """The slide's distance from the training data, as a multiple of the model's threshold."""
    error: str | None = None
    model: ModelIdentity
    geometry: Geometry | None
    provenance: Provenance

    @property
    def classes(self) -> list[str]:
        """In the order of the tiles' probabilities; empty unless the slide was scored."""
        return list(self.probabilities or ())


@dataclass(frozen=True)
class TileResults:
    """One row for each tile."""

    coords: Integers
    embeddings: Floats
    probabilities: Floats
    distances: Floats
    raw_features: Floats | None


@dataclass(frozen=True)
class Pictures:
    overview: Pixels
    tissue: Mask
    top_tiles: dict[int, Pixels]
    """By the index of their class."""


@dataclass(frozen=True)
class SlideResult:
    """`tiles` and `pictures` are present when the slide was scored."""

    record: SlideRecord
    tiles: TileResults | None = None
    pictures: Pictures | None = None
    card: ModelCard | None = None
    """Of the version that gave this result."""
