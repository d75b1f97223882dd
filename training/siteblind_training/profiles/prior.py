"""How hospitals, patients and tiles vary in the training data. A profile is estimated against this."""

import io
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import scipy.linalg

from siteblind.types import Floats, Integers

CASE_MIX = 0.3
"""A hospital's mean may differ by this much of the covariance within a slide only because its patients do."""
UNSEEN_DIRECTIONS = 3.0
"""A new hospital may differ in any direction by this many times the mean variance between patients."""
FEW_PATIENTS, SPREAD_PATIENTS = 4, 30
"""With this many patients, a hospital's own mean counts half, and its own covariance."""
RIDGE = 1e-3


@dataclass(frozen=True)
class Prior:
    """The covariances and the class means are those of reduced features. Without labels there is one class."""

    centre: Floats
    reduction: Floats
    restoration: Floats
    """This maps reduced features back to raw ones, less the centre."""
    between_sites: Floats
    between_patients: Floats
    within_patients: Floats
    axes: Floats
    """These are the embedding's columns: the directions in which one patient's tiles differ most."""
    whitening: Floats
    """This map makes slides vary alike in every direction, and gives a new patient's mean a length of about 1."""
    class_shares: Floats
    class_means: Floats
    class_moments: Floats
    """These are the second moments of each class's embeddings."""

    @classmethod
    def parse(cls, content: bytes) -> Self:
        with np.load(io.BytesIO(content)) as stored:
            return cls(**{name: stored[name].astype(np.float64) for name in stored})

    def to_bytes(self) -> bytes:
        np.savez(content := io.BytesIO(), **{name: each.astype(np.float32) for name, each in asdict(self).items()})
        return content.getvalue()

    @property
    def emphasis(self) -> Floats:
        """Columns are weighted toward the leading ones, in which the least of a hospital is left."""
        variances = self.class_shares @ np.diagonal(self.class_moments, axis1=1, axis2=2)
        return np.asarray(variances**0.25)

    def reduced(self, features: Floats) -> Floats:
        return (features - self.centre) @ self.reduction

    def site_effect(self, offset: Floats, patients: int, doubt: Floats | float = 0) -> Floats:
        """Return the part of a hospital's mean `offset` that its patients do not explain, as a posterior mean."""
        width = len(offset)
        anywhere = self.between_patients + UNSEEN_DIRECTIONS * np.trace(self.between_patients) / width * np.eye(width)
        hospital = self.between_sites + patients / (patients + FEW_PATIENTS) * anywhere
        chance = self.between_patients / patients + CASE_MIX * self.within_patients + doubt
        return np.asarray(hospital @ np.linalg.solve(hospital + chance, offset))


def fit_prior(
    maps: tuple[Floats, Floats, Floats], values: Floats, patient: Integers, site: Integers, classes: Floats, width: int
) -> Prior:
    """`maps` are the centre, reduction and restoration that gave `values`. `classes` has each row's class shares.

    The embedding's axes owe nothing to the classes, which only keep a hospital's case mix out of its profile.
    """
    site, patient = pd.factorize(site)[0], pd.factorize(site * (patient.max() + 1) + patient)[0]
    site_of = pd.Series(site).groupby(patient).first().to_numpy()
    between_sites, between_patients, within = _covariances(values, patient, site_of)
    axes = np.linalg.eigh(within)[1][:, ::-1][:, :width]
    means, mixes, sizes = group_means(values, patient), group_means(classes, patient), np.bincount(site_of)
    shares, class_means = mixes.mean(axis=0), _class_means(values, patient, site, classes)
    class_means -= shares @ class_means
    whitening = _whitening(between_sites, between_patients, within) / _new_patients_length(values, patient, site_of)
    prior = Prior(*maps, between_sites, between_patients, within, axes, whitening, shares, class_means, np.empty(0))
    offsets = group_means(means - mixes @ class_means, site_of)
    effects = np.stack([prior.site_effect(offset, int(size)) for offset, size in zip(offsets, sizes, strict=True)])
    embedded = values @ axes - (effects @ axes)[site]
    moments = [(embedded.T * weights) @ embedded / max(weights.sum(), 1) for weights in classes.T]
    return replace(prior, class_moments=np.stack(moments))


def group_means(values: Floats, group: Integers) -> Floats:
    """Return the mean row of each group, in the order of the groups' numbers."""
    return np.asarray(pd.DataFrame(values).groupby(group).mean(), np.float64)


def power(covariance: Floats, exponent: float) -> Floats:
    variances, axes = np.linalg.eigh(covariance)
    return np.asarray((axes * variances.clip(1e-9 * variances.max() + 1e-30) ** exponent) @ axes.T)


def _whitening(between_sites: Floats, between_patients: Floats, within_patients: Floats) -> Floats:
    return power(between_sites + between_patients + CASE_MIX * within_patients, -0.5)


def _new_patients_length(values: Floats, patient: Integers, site_of: Integers) -> float:
    """Whitening shortens the patients that it was fitted on, so every fifth is left out to measure this."""
    if len(site_of) < 2:
        return 1.0
    is_new = np.arange(len(site_of)) % 5 == 0
    seen = values[~is_new[patient]]
    covariances = _covariances(seen, pd.factorize(patient[~is_new[patient]])[0], pd.factorize(site_of[~is_new])[0])
    lengths = np.linalg.norm(
        (group_means(values, patient)[is_new] - seen.mean(axis=0)) @ _whitening(*covariances), axis=1
    )
    return float(np.median(lengths)) or 1.0


def _covariances(values: Floats, patient: Integers, site_of: Integers) -> tuple[Floats, Floats, Floats]:
    """Split the variation into that between hospitals, between one hospital's patients, and within a patient."""
    means, sizes, width = group_means(values, patient), np.bincount(site_of), values.shape[1]
    site_means = group_means(means, site_of)
    of_patients, of_tiles = means - site_means[site_of], values - means.astype(values.dtype)[patient]
    ridge = RIDGE * (values.var(axis=0).mean() or 1) * np.eye(width)
    patients = of_patients.T @ of_patients / max(1, len(means) - len(sizes)) + ridge
    # With one row for each patient, the variation between patients stands in for that within.
    within = (of_tiles.T @ of_tiles + width * patients) / (len(values) - len(means) + width)
    weights = sizes / (sizes + FEW_PATIENTS) / (sizes / (sizes + FEW_PATIENTS)).sum()
    of_sites = site_means - weights @ site_means
    ratios, axes = scipy.linalg.eigh((of_sites.T * weights) @ of_sites, patients)
    loadings = patients @ axes
    return (loadings * (ratios - (weights / sizes).sum()).clip(0)) @ loadings.T, patients, within


def _class_means(values: Floats, patient: Integers, site: Integers, classes: Floats) -> Floats:
    """Compare the classes within hospitals, with each patient's tiles of one class counting once."""
    bag = pd.factorize(
        patient * (classes.shape[1] + 1) + np.where(classes.max(axis=1) == 1, classes.argmax(axis=1) + 1, 0)
    )[0]
    means, mixes, site_of = (
        group_means(values, bag),
        group_means(classes, bag),
        pd.Series(site).groupby(bag).first().to_numpy(),
    )
    means, mixes = (each - group_means(each, site_of)[site_of] for each in (means, mixes))
    return np.asarray(np.linalg.solve(mixes.T @ mixes + RIDGE * np.eye(mixes.shape[1]), mixes.T @ means))
