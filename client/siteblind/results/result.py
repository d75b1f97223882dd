"""A slide's result in memory: its record and, if it was scored, its tiles and pictures."""

from dataclasses import dataclass
from typing import TypeAlias

from siteblind.model.card import ModelCard
from siteblind.model.shift import Signature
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
    signature: Signature | None = None
    """Only a model with profiles gives one."""
    reference: Floats | None = None
    """These are the raw features of some tiles, from which `adapt` can make a profile."""


@dataclass(frozen=True)
class UnscoredResult:
    record: NoTissueRecord | FailedRecord
    card: ModelCard
    tiles: None = None
    pictures: None = None


SlideResult: TypeAlias = ScoredResult | UnscoredResult
