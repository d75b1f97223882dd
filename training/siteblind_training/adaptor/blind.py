"""Our method: a profile for each named hospital, an adversarially trained path for any other, and a disease head."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from siteblind.triton import contract
from siteblind.types import Floats
from siteblind_training.adaptor.disease import DiseaseSettings, fit_disease
from siteblind_training.adaptor.general import GeneralSettings, fit_general, whitening
from siteblind_training.adaptor.hardware import on_training_device, training_device
from siteblind_training.adaptor.network import Adaptor, Affine, Fitted
from siteblind_training.adaptor.reduction import SAMPLE_ROWS
from siteblind_training.adaptor.sites import Sites, fit_sites
from siteblind_training.adaptor.tiles import TrainingTiles
from siteblind_training.cohort.rows import Rows
from siteblind_training.profiles.profile import general_profile, stacked

GENERAL_SHARE = 2 / 3
"""The general path passes through this share of the embedding's columns, as each one leaks some of the hospital."""


@dataclass(frozen=True)
class BlindSettings:
    width: int = 48
    max_rows: int = 200_000
    seed: int = 0
    disease: DiseaseSettings = field(default_factory=DiseaseSettings)
    general: GeneralSettings = field(default_factory=GeneralSettings)


class BlindAdaptor(Adaptor):
    """Both paths end in the same space, so what is built on one also works on the other."""

    def __init__(
        self, sites: Sites, general: nn.Module, disease: nn.Module | None, evidence: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.reduce, self.general, self.disease, self.evidence = sites.reduce, general, disease, evidence
        self.axes, self.whitening = (nn.Buffer(_tensor(each)) for each in (sites.prior.axes, sites.prior.whitening))
        tables = stacked([general_profile(sites.prior), *sites.profiles.values()])
        self.profile_shift, self.profile_matrix, self.profile_offset = (
            nn.Buffer(_tensor(each)) for each in tables.values()
        )

    def corrected(self, features: Tensor, site: Tensor) -> Tensor:
        return features - self.profile_shift.index_select(0, site)

    def outputs(self, corrected: Tensor, site: Tensor) -> dict[str, Tensor]:
        values = self.reduce(corrected)
        matrix, offset = self.profile_matrix.index_select(0, site), self.profile_offset.index_select(0, site)
        named = normalize(((values @ self.axes).unsqueeze(1) @ matrix).squeeze(1) + offset)
        return {
            contract.EMBEDDING: torch.where(site.unsqueeze(1) == 0, self.general(values), named),
            **({contract.PROBABILITIES: self.disease(values).softmax(dim=1)} if self.disease else {}),
            **({contract.EVIDENCE: self.evidence(values)} if self.evidence else {}),
            contract.SIGNATURE: values @ self.whitening,
        }


def fit_blind(rows: Rows, settings: BlindSettings) -> Fitted:
    rows = rows.thinned(settings.max_rows, settings.seed)
    sites = fit_sites(rows, settings.width, settings.seed)
    general, guess_site = fit_general_path(rows, sites, settings)
    disease = fit_head(rows, sites, settings)[0] if rows.classes else None
    return Fitted(BlindAdaptor(sites, general, disease), guess_site)


def fit_general_path(rows: Rows, sites: Sites, settings: BlindSettings) -> tuple[nn.Module, Callable[[Rows], Floats]]:
    """Return the network from reduced features to embeddings, and its adversary's guesses."""
    torch.manual_seed(settings.seed)
    rows, width = rows.unlabelled().with_unknown_class(), max(1, round(GENERAL_SHARE * sites.prior.axes.shape[1]))
    values = sites.values(rows).to(training_device())
    with on_training_device():
        network, adversary = fit_general(TrainingTiles(rows, values), width, settings.general)
        code = nn.Sequential(network, Affine(*whitening(network(values)))).cpu()
    sample, adversary = rows.thinned(SAMPLE_ROWS, settings.seed), adversary.cpu()
    # The code is white, so this is the least-squares map to what the same tiles get under their own profiles.
    decoder = code(sites.values(sample)).T @ torch.tensor(sites.embed(sample)) / len(sample)

    @torch.no_grad()
    def guess_site(unseen: Rows) -> Floats:
        return np.asarray(adversary(code(sites.values(unseen))).softmax(dim=1))

    return nn.Sequential(code, Affine(torch.zeros(width), decoder)), guess_site


def fit_head(rows: Rows, sites: Sites, settings: BlindSettings) -> tuple[nn.Module, Floats]:
    """Return the disease head, and the labelled rows' probabilities from fits that left their patient out."""
    torch.manual_seed(settings.seed)
    values = sites.values(rows := rows.labelled()).to(training_device())
    with on_training_device():
        head, cross_fitted = fit_disease(rows, values, settings.disease, settings.seed)
    return head.cpu(), cross_fitted


def _tensor(values: Floats) -> Tensor:
    return torch.tensor(np.ascontiguousarray(values), dtype=torch.float32)
