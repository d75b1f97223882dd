"""From tiles to a slide. Training fits its calibration through these same functions."""

import numpy as np

from siteblind.model.card import Pooling, PoolingStatistic
from siteblind.types import Floats

SMALLEST_PROBABILITY = 1e-6


def pool(probabilities: Floats, pooling: Pooling) -> Floats:
    """Return the slide's probabilities, given a row of them for each tile."""
    logits = pooling.scale * pooling_statistic(probabilities, pooling.statistic) + np.array(pooling.bias)
    odds = np.exp(logits - logits.max())
    return np.asarray(odds / odds.sum())


def pooling_statistic(probabilities: Floats, statistic: PoolingStatistic) -> Floats:
    """Summarise the tiles as one figure for each class, on a log scale."""
    tiles = probabilities.astype(np.float64).clip(SMALLEST_PROBABILITY)
    if statistic == "mean_logit":
        return np.asarray(np.log(tiles).mean(axis=0))
    if statistic == "top_tenth":
        tiles = np.sort(tiles, axis=0)[-max(1, len(tiles) // 10) :]
    return np.asarray(np.log(tiles.mean(axis=0)))


def slide_distance(distances: Floats) -> float:
    """Take the median of the tiles, so that a few folds or tissue edges do not make a slide unfamiliar."""
    return float(np.median(distances))
