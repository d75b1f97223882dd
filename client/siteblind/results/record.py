"""A slide's result. `SlideRecord` is the format of `NAME.json`."""

from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Literal, Self

from siteblind.aliases import Floats, Integers, Pixels
from siteblind.card import ModelIdentity, Tiling
from siteblind.documents import Document
from siteblind.files import short_digest
from siteblind.slides.slide import Slide
from siteblind.tiling import TileGrid


class Geometry(Document):
    """Lengths are in level-0 pixels."""

    width: int
    height: int
    mpp_x: float
    mpp_y: float
    mpp_from: Literal["file", "user"]
    scan_origin: tuple[int, int]
    tile_width: int
    tile_height: int
    level: int

    @classmethod
    def of(cls, slide: Slide, grid: TileGrid, mpp_given: bool) -> Self:
        return cls(
            width=slide.width,
            height=slide.height,
            mpp_x=slide.scale.x,
            mpp_y=slide.scale.y,
            mpp_from="user" if mpp_given else "file",
            scan_origin=slide.source.scan_origin,
            tile_width=grid.tile_width,
            tile_height=grid.tile_height,
            level=grid.level,
        )


class Provenance(Document):
    siteblind: str
    created: datetime
    engine: str
    tiling: Tiling
    source_id: str
    """Tells two slides of one name apart. A digest, because a path can hold patient identifiers."""

    @classmethod
    def now(cls, slide: Path, engine: str, tiling: Tiling) -> Self:
        return cls(
            siteblind=version("siteblind"),
            created=datetime.now(UTC).replace(microsecond=0),
            engine=engine,
            tiling=tiling,
            source_id=short_digest(str(slide.resolve())),
        )


class SlideRecord(Document):
    format_version: Literal[1] = 1
    name: str
    status: Literal["scored", "no_tissue", "failed"]
    tiles: int = 0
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
class SlideResult:
    """`tiles` and `overview` are present when the slide was scored."""

    record: SlideRecord
    tiles: TileResults | None = None
    overview: Pixels | None = None
