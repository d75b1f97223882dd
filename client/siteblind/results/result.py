"""A slide's result in memory: its record and, if it was scored, its tiles and pictures."""

from dataclasses import dataclass
from typing import TypeAlias

from siteblind.model.card import ModelCard
from siteblind.results.record import FailedRecord, NoTissueRecord, ScoredRecord
from siteblind.types import Floats, Integers, Mask, Pixels


@dataclass(frozen=True)
class TileResults:
    """Each array has one row for each tile."""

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


@dataclass(frozen=True)
class ScoredResult:
    record: ScoredRecord
    card: ModelCard
    tiles: TileResults
    pictures: Pictures


@dataclass(frozen=True)
class UnscoredResult:
    record: NoTissueRecord | FailedRecord
    card: ModelCard
    tiles: None = None
    pictures: None = None


SlideResult: TypeAlias = ScoredResult | UnscoredResult
