"""A slide's result in memory: its record and, if it was scored, its tiles and pictures."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from siteblind.model.card import ModelCard
from siteblind.model.pooling import influence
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
    evidence: Floats | None = None
    """Only a model with attention gives this."""
    on_grid: Mask | None = None
    """If tiles overlap, this marks those that do not, on which the slide's score and areas rest."""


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

    @cached_property
    def shown(self) -> Floats:
        """Heatmaps show what drove the slide's score: the tiles' influence, or without attention their probability."""
        if self.tiles.evidence is None:
            return self.tiles.probabilities
        return influence(self.tiles.evidence, np.array(list(self.record.probabilities.values())))


@dataclass(frozen=True)
class UnscoredResult:
    record: NoTissueRecord | FailedRecord
    card: ModelCard
    tiles: None = None
    pictures: None = None


SlideResult = ScoredResult | UnscoredResult  # `isinstance` would refuse a `type` alias.
