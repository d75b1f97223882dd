"""Chooses and calibrates the way in which tile scores become a slide's."""

from typing import get_args

import numpy as np
import pandas as pd

from siteblind.model.card import Pooling, PoolingStatistic
from siteblind.model.pooling import pooling_statistic
from siteblind.types import Floats
from siteblind_training.adaptor.calibration import fit_calibration
from siteblind_training.cohort.rows import Rows

WORTHWHILE_GAIN = 0.01


def fit_pooling(rows: Rows, probabilities: Floats) -> Pooling:
    """`probabilities` must be held-out. A slide's target is its class or, if tiles are labelled, its class shares."""
    slides = list(pd.Series(rows.slide).groupby(rows.slide).indices.values())
    targets = np.stack([np.bincount(rows.label[tiles], minlength=len(rows.classes)) / len(tiles) for tiles in slides])
    fits = {
        statistic: fit_calibration(np.stack([pooling_statistic(probabilities[t], statistic) for t in slides]), targets)
        for statistic in get_args(PoolingStatistic)
    }
    # The plain mean is the easiest to explain, so another must beat it clearly.
    best = min(fits, key=lambda statistic: fits[statistic].loss - WORTHWHILE_GAIN * (statistic == "mean_probability"))
    return Pooling(statistic=best, scale=fits[best].scale, bias=fits[best].bias.tolist())
