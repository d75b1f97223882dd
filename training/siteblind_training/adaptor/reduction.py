"""Brings features of any width and scale to one form, so that one set of settings serves every encoder."""

import torch
from torch import Tensor

from siteblind_training.adaptor.network import Affine, Standardise
from siteblind_training.cohort.rows import Rows

COMPONENTS = 192
SAMPLE_ROWS = 16_000


def principal_axes(standardised: Tensor) -> tuple[Tensor, Tensor]:
    """Return the leading axes as columns, and the variance along each."""
    count = min(COMPONENTS, *standardised.shape)
    _, singular, axes = torch.svd_lowrank(standardised, q=min(count + 32, *standardised.shape), niter=2)
    return axes[:, :count], singular[:count].square() / len(standardised)


def fit_reduction(rows: Rows, seed: int) -> Affine:
    """Standardise and project onto the leading axes, keeping a total variance of `COMPONENTS`."""
    torch.manual_seed(seed)
    sample = rows.thinned(SAMPLE_ROWS, seed)
    standardise = Standardise.fit(sample)
    axes, variances = principal_axes(standardise(sample.features()))
    gain = (COMPONENTS / variances.sum().clamp(min=1e-12)).sqrt()
    return Affine(standardise.mean, gain * axes / standardise.spread[:, None])
