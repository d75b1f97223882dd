"""Fits the prior, and the profile of each hospital in the training data."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.nn.functional import normalize

from siteblind.types import Floats, Integers
from siteblind_training.adaptor.network import Affine
from siteblind_training.adaptor.reduction import SAMPLE_ROWS, fit_reduction
from siteblind_training.cohort.rows import Rows
from siteblind_training.profiles.prior import Prior, fit_prior
from siteblind_training.profiles.profile import Profile, fit_profile


@dataclass(frozen=True)
class Sites:
    reduce: Affine
    prior: Prior
    profiles: dict[int, Profile]
    """Each is under its site's code."""

    def values(self, rows: Rows) -> torch.Tensor:
        return torch.cat([self.reduce(chunk) for chunk in rows.chunks()])

    def shifts(self, site: Integers) -> torch.Tensor:
        """Return what is taken off the features at each of these sites, which is nothing at one without a profile."""
        codes, index = np.unique(site, return_inverse=True)
        found = [self.profiles[code].shift if code in self.profiles else 0 * self.prior.centre for code in codes]
        return torch.tensor(np.stack(found)).float()[index]

    def joined_by(self, rows: Rows) -> Sites:
        """Give each new hospital among the rows a profile, without using their labels."""
        new = {}
        for site in set(np.unique(rows.site)) - set(self.profiles):
            own = rows.subset(rows.site == site)
            classes = np.tile(self.prior.class_shares, (len(own), 1))
            new[site] = fit_profile(self.prior, own.features().numpy(), own.patient, classes)
        return replace(self, profiles=self.profiles | new)

    def embed(self, rows: Rows) -> Floats:
        """Return the embeddings of rows whose hospitals all have a profile."""
        found = np.empty((len(rows), self.prior.axes.shape[1]), np.float32)
        for site in np.unique(rows.site):
            profile, own = self.profiles[site], rows.site == site
            values = self.values(rows.subset(own)).numpy() - profile.shift @ self.prior.reduction
            found[own] = values @ self.prior.axes @ profile.matrix + profile.offset
        return np.asarray(normalize(torch.from_numpy(found)))


def fit_sites(rows: Rows, width: int, seed: int) -> Sites:
    reduce, sample = fit_reduction(rows, seed), rows.thinned(SAMPLE_ROWS, seed).features().double()
    centre, reduction = reduce.centre.double(), reduce.matrix.double()
    reduced = (sample - centre) @ reduction
    restoration = torch.linalg.pinv(reduced.T @ reduced, 1e-9, hermitian=True) @ reduced.T @ (sample - centre)
    maps, classes = (centre.numpy(), reduction.numpy(), restoration.numpy()), rows.class_shares()
    values = torch.cat([reduce(chunk) for chunk in rows.chunks()]).numpy()
    prior, profiles = fit_prior(maps, values, rows.patient, rows.site, classes, width), {}
    for site in np.unique(rows.site):
        own = np.flatnonzero(rows.site == site)
        own = own[:: -(-len(own) // SAMPLE_ROWS)]
        profiles[site] = fit_profile(prior, rows.features(own).numpy(), rows.patient[own], classes[own])
    return Sites(reduce, prior, profiles)
