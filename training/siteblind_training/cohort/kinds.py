"""Tells features of another extractor or normalisation from those of another hospital, by their values alone.

A hospital moves the mean a little, and leaves the rest alike. The bounds lie far beyond what another organ does.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from siteblind.errors import CohortError
from siteblind.types import Floats
from siteblind_training.cohort.features import Features

SAMPLE_ROWS, FEWEST_ROWS = 500, 16
LENGTH_RATIO, LEAST_AGREEMENT, MEAN_RANGE = 4.0, 0.1, (0.4, 1.8)


@dataclass(frozen=True)
class FeatureKind:
    """The mean of some patients' features, and a matrix whose product with itself is their covariance."""

    mean: Floats
    factor: Floats
    patients: int
    has_common_mean: bool = False
    """All hospitals share most of the mean, as with nearly every encoder."""

    def difference(self, sample: Floats) -> str | None:
        """Say how these rows are of another kind, if they are."""
        if min(sample.shape) < FEWEST_ROWS:  # So few rows or columns show too little.
            return None
        sample, variance = sample.astype(np.float64), np.square(self.factor).sum()
        own_length, length = self.mean @ self.mean + variance, np.square(sample).sum(axis=1).mean()
        if not own_length / LENGTH_RATIO**2 <= length <= own_length * LENGTH_RATIO**2:
            return "their lengths are several times larger or smaller"
        if (
            self.has_common_mean
            and not MEAN_RANGE[0] < sample.mean(axis=0) @ self.mean / (self.mean @ self.mean) < MEAN_RANGE[1]
        ):
            return "their mean lies elsewhere"
        return (
            "they vary in unrelated directions"
            if self._agreement(sample - sample.mean(axis=0)) < LEAST_AGREEMENT
            else None
        )

    def _agreement(self, centred: Floats) -> float:
        """Return tr(S Σ) / tr(S) on a scale from 0, for random directions, to 1, for those of this covariance Σ."""
        if not (variance := np.square(self.factor).sum()) or not centred.any():
            return 1
        chance, apparent = variance / len(self.mean), np.square(self.factor @ self.factor.T).sum() / variance
        own = apparent - variance / self.patients  # Few patients seem to have main directions, even if there are none.
        if own < max(3 * chance, apparent / 2):
            return 1
        return float((np.square(centred @ self.factor.T).sum() / np.square(centred).sum() - chance) / (own - chance))


def samples_by_site(sites: pd.Series, values: Floats) -> Iterator[tuple[str, Floats]]:
    for site, rows in sites.groupby(sites.to_numpy()).indices.items():
        yield str(site), np.asarray(values[rows[:: -(-len(rows) // SAMPLE_ROWS)]], np.float32)


def require_one_kind(features: Features) -> None:
    """Refuse a cohort in which one hospital's features were made otherwise than those of the largest."""
    patients = features.cohort.groupby("site").patient.nunique()
    samples = dict(samples_by_site(features.cohort.site, features.values))
    own = samples.pop(largest := patients.idxmax()).astype(np.float64)
    kind = FeatureKind(own.mean(axis=0), (own - own.mean(axis=0)) / len(own) ** 0.5, int(patients.max()))
    for site, sample in samples.items() if len(own) >= FEWEST_ROWS else ():
        if how := kind.difference(sample):
            raise CohortError(
                f"{features.table}: the features of {site} seem to be from another extractor or normalisation than "
                f"those of {largest}, as {how}; extract them all in one way."
            )
