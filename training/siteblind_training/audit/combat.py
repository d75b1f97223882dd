"""ComBat (Johnson, Li and Rabinovic, 2007): removes each site's shift and scale from each feature.

Packages offer it only for correcting one whole table, whereas an audit must apply it to patients that it never saw.
"""

import numpy as np

from siteblind.types import Floats
from siteblind_training.cohort.rows import Rows

ITERATIONS = 20
TINY = 1e-12


class ComBat:
    """It is fitted with the class as a covariate to keep the case mix, and applied without, as the class is unknown."""

    def __init__(self, rows: Rows) -> None:
        values = rows.features().numpy().astype(np.float64)
        sites, classes = np.eye(len(rows.sites))[rows.site], np.eye(len(rows.classes))[rows.label]
        design = np.hstack([sites, classes - classes.mean(axis=0)])
        effects = np.linalg.lstsq(design, values, rcond=None)[0]
        self._centre = values.mean(axis=0)
        self._spread = (values - design @ effects).std(axis=0).clip(TINY)
        standardised = (
            values - design[:, len(rows.sites) :] @ effects[len(rows.sites) :] - self._centre
        ) / self._spread
        self._sites = {site: _shift_and_scale(standardised[rows.site == site]) for site in np.unique(rows.site)}

    def apply(self, rows: Rows) -> Floats:
        """A site that was not in training is estimated from its own unlabelled rows."""
        values = (rows.features().numpy() - self._centre) / self._spread
        for site in np.unique(rows.site):
            inside = rows.site == site
            shift, scale = self._sites.get(site) or _shift_and_scale(values[inside])
            values[inside] = (values[inside] - shift) / scale
        return np.asarray(values * self._spread + self._centre, np.float32)


def _shift_and_scale(values: Floats) -> tuple[Floats, Floats]:
    """Estimate by empirical Bayes, with a normal prior on the shifts and an inverse gamma one on the variances."""
    count, means = len(values), values.mean(axis=0)
    if count < 2:
        return np.zeros_like(means), np.ones_like(means)
    variances = values.var(axis=0, ddof=1)
    shape = 2 + variances.mean() ** 2 / max(float(variances.var()), TINY)
    rate = variances.mean() * (shape - 1)
    shift, variance, trust = means, variances, count * means.var()
    for _ in range(ITERATIONS):
        shift = (trust * means + variance * means.mean()) / (trust + variance + TINY)
        squares = (count - 1) * variances + count * (means - shift) ** 2
        variance = (rate + squares / 2) / (count / 2 + shape - 1)
    return shift, np.sqrt(variance).clip(TINY)
