"""LEACE (Belrose et al., 2023): the least change to the features after which no linear probe finds the site."""

import numpy as np
from sklearn.covariance import ledoit_wolf

from siteblind.types import Floats

LEAST_COVARIANCE = 0.01
"""A whitened direction that varies less than this with the sites is noise, and is left alone."""


class Leace:
    """With W the whitening matrix and U a basis of W Cov(x, z), it maps x to x - W⁺ U Uᵀ W (x - mean)."""

    def __init__(self, features: Floats, sites: Floats) -> None:
        """`sites` has a column for each site. The features' covariance is shrunk, as rows can be fewer than columns."""
        self._mean = features.mean(axis=0)
        variances, axes = np.linalg.eigh(ledoit_wolf(features)[0])
        kept = variances > variances[-1] * len(variances) * np.finfo(variances.dtype).eps
        spreads, axes = np.sqrt(variances[kept]), axes[:, kept]
        whitening, unwhitening = axes / spreads, axes * spreads
        with_sites = (features - self._mean).T @ sites / max(1, len(features) - 1)
        directions, strengths, _ = np.linalg.svd(whitening.T @ with_sites, full_matrices=False)
        directions = directions[:, strengths > LEAST_COVARIANCE]
        self._measure, self._remove = whitening @ directions, (unwhitening @ directions).T

    def apply(self, features: Floats) -> Floats:
        return np.asarray(features - (features - self._mean) @ self._measure @ self._remove, np.float32)
