"""How far a tile's raw features lie from the training data."""

import math

import pandas as pd
import torch
from torch import Tensor, nn

from siteblind.model.card import Familiarity
from siteblind.model.pooling import slide_distance
from siteblind_training.adaptor.network import Standardise
from siteblind_training.adaptor.reduction import SAMPLE_ROWS, principal_axes
from siteblind_training.cohort.rows import Rows

FALSE_ALARM_RATE = 0.05
FOLDS = 4
MAX_ROWS = 100_000
VARIANCE_FLOOR = 0.01


class Distance(nn.Module):
    """Mahalanobis distance under probabilistic PCA, scaled so that training tiles lie near 1.

    Another stain or scanner shows in directions in which the training data hardly varies, which this weighs most.
    """

    def __init__(self, rows: Rows, seed: int) -> None:
        super().__init__()
        sample = rows.thinned(SAMPLE_ROWS, seed)
        self.standardise = Standardise.fit(sample)
        standardised = self.standardise(sample.features())
        axes, variances = principal_axes(standardised)
        left_over = (standardised.square().sum(dim=1).mean() - variances.sum()) / max(1, rows.width - len(variances))
        self.axes = nn.Buffer(axes.contiguous())
        self.rest_weight = 1 / (max(float(left_over), 0) + VARIANCE_FLOOR)
        self.weights = nn.Buffer(1 / (variances + VARIANCE_FLOOR) - self.rest_weight)

    def forward(self, features: Tensor) -> Tensor:
        standardised: Tensor = self.standardise(features)
        along = ((standardised @ self.axes).square() * self.weights).sum(dim=1, keepdim=True)
        everywhere = self.rest_weight * standardised.square().sum(dim=1, keepdim=True)
        return ((along + everywhere).clamp(min=0) / len(self.axes)).sqrt()


def fit_familiarity(rows: Rows, seed: int) -> tuple[Distance, Familiarity]:
    """The threshold is a conformal quantile of patients' distances, each from a fit that left the patient out."""
    torch.manual_seed(seed)
    rows = rows.thinned(MAX_ROWS, seed)
    patients: list[float] = []
    for held_out in rows.folds(FOLDS, seed):
        distance, unseen = Distance(rows.subset(~held_out), seed), rows.subset(held_out)
        tiles = pd.Series(torch.cat([distance(chunk) for chunk in unseen.chunks()])[:, 0].numpy())
        patients += list(tiles.groupby([unseen.patient, unseen.slide]).agg(slide_distance).groupby(level=0).max())
    rank = min(len(patients), math.ceil((1 - FALSE_ALARM_RATE) * (len(patients) + 1)))
    threshold = max(sorted(patients)[rank - 1], 1e-6)
    return Distance(rows, seed), Familiarity(threshold=threshold, false_alarm_rate=1 - rank / (len(patients) + 1))
