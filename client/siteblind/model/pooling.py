"""From tiles to a slide. Training fits its calibration through these same functions."""

import math
from dataclasses import dataclass, fields

import numpy as np

from siteblind.model.card import Call, ModelCard, Pooling, PoolingStatistic, TissueRange
from siteblind.model.choices import NoCall
from siteblind.model.focus import FOCUS_TILES, focus_level, has_confident_focus
from siteblind.types import Floats, Integers, Mask

SMALLEST_PROBABILITY = 1e-6
TOP_SHARE = 0.02
CALL_REVISION = 2
"""Raise this when a slide would get another call, so that a rerun scores it again."""


@dataclass(frozen=True)
class TileScores:
    """What pooling needs of a slide. Each array has a row for each tile."""

    probabilities: Floats
    evidence: Floats | None = None
    """Only a model with attention gives this."""
    places: Integers | None = None
    """These are the tiles' (x, y) in steps of half a tile, if they are known."""

    def subset(self, index: Integers | Mask) -> TileScores:
        columns = (getattr(self, each.name) for each in fields(self)[1:])
        return TileScores(self.probabilities[index], *(None if each is None else each[index] for each in columns))


@dataclass(frozen=True)
class SlideScore:
    probabilities: dict[str, float]
    unfamiliarity: float
    call: Call | None = None
    no_call: NoCall | None = None
    """This says why a model that makes calls makes none here."""


def score_slide(card: ModelCard, tiles: TileScores, distances: Floats) -> SlideScore:
    """Pool a slide's tiles as the card says, and make the call if the model can stand by it."""
    unfamiliarity = slide_distance(distances) / card.familiarity.threshold
    if not (pooling := (tiles.places is None and card.unplaced_pooling) or card.pooling):
        return SlideScore({}, unfamiliarity)
    positive = card.classes.index(card.positive) if card.positive else 0
    pooled = pool(tiles, pooling, positive)
    probabilities = dict(zip(card.classes, pooled.tolist(), strict=True))
    if not (card.operating_point and card.positive):
        return SlideScore(probabilities, unfamiliarity)
    call: Call = "positive" if probabilities[card.positive] >= card.operating_point.threshold else "negative"
    no_call = "unfamiliar" if unfamiliarity > 1 else _doubt(card, tiles, call, positive)
    return SlideScore(probabilities, unfamiliarity, None if no_call else call, no_call)


def _doubt(card: ModelCard, tiles: TileScores, call: Call, positive: int) -> NoCall | None:
    """Only tile labels make a tile's own score the probability that it is diseased."""
    by_tile, count = card.labels == "tile", len(tiles.probabilities)
    amount = card.tissue or TissueRange(fewest=FOCUS_TILES if by_tile else 1, most=None)
    if not amount.fewest <= count <= (amount.most or count):
        return "tissue"
    if (
        call == "negative"
        and by_tile
        and has_confident_focus(_log_odds(tiles.probabilities[:, positive]), tiles.places)
    ):
        return "focus"
    return None


def pool(tiles: TileScores, pooling: Pooling, positive: int = 0) -> Floats:
    """Return the slide's score for each class. `positive` is the column in which a focus is looked for."""
    pooled = _softmax(pooling.scale * pooling_statistic(tiles, pooling.statistic, positive) + np.array(pooling.bias))
    if pooling.statistic not in ("focus", "top_share"):
        return pooled
    # There are two outcomes here, any and none. The other classes divide the second by their shares.
    others = np.delete(tiles.probabilities, positive, axis=1).mean(axis=0, dtype=np.float64).clip(SMALLEST_PROBABILITY)
    return np.insert(pooled[1] * others / others.sum(), positive, pooled[0])


def pooling_statistic(tiles: TileScores, statistic: PoolingStatistic, positive: int = 0) -> Floats:
    """Summarise the tiles on a log scale, as one figure for each class or as one each for any focus and none."""
    if statistic == "attention":
        assert tiles.evidence is not None
        return np.asarray((_softmax(tiles.evidence) * tiles.evidence).sum(axis=0))
    probabilities = tiles.probabilities.astype(np.float64).clip(SMALLEST_PROBABILITY, 1)
    if statistic in ("focus", "top_share"):
        log_odds = _log_odds(probabilities[:, positive])
        if statistic == "top_share":
            return np.array([np.sort(log_odds)[-math.ceil(TOP_SHARE * len(log_odds)) :].mean(), 0])
        assert tiles.places is not None
        return np.array([focus_level(log_odds, tiles.places), 0])
    if statistic == "mean_logit":
        return np.asarray(np.log(probabilities).mean(axis=0))
    if statistic == "top_tenth":
        probabilities = np.sort(probabilities, axis=0)[-max(1, len(probabilities) // 10) :]
    return np.asarray(np.log(probabilities.mean(axis=0)))


def influence(evidence: Floats, slide_probabilities: Floats) -> Floats:
    """Return each tile's attention for each class, scaled so that its highest is the slide's probability of it."""
    return np.asarray(np.exp(evidence - evidence.max(axis=0)) * slide_probabilities, np.float32)


def slide_distance(distances: Floats) -> float:
    """Take the median of the tiles, so that a few folds or tissue edges do not make a slide unfamiliar."""
    return float(np.median(distances))


def _log_odds(probabilities: Floats) -> Floats:
    own = probabilities.astype(np.float64).clip(SMALLEST_PROBABILITY, 1)
    return np.asarray(np.log(own / (1 - own).clip(SMALLEST_PROBABILITY)))


def _softmax(logits: Floats) -> Floats:
    odds = np.exp(logits - logits.max(axis=0), dtype=np.float64)
    return np.asarray(odds / odds.sum(axis=0))
