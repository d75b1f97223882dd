"""Our method: a profile for each named hospital, an adversarially trained path for any other, and a disease head."""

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
from siteblind_training.adaptor.network import Adaptor, Affine
from siteblind_training.adaptor.reduction import SAMPLE_ROWS
from siteblind_training.adaptor.sites import Sites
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
        self, sites: Sites, general: nn.Module | None, disease: nn.Module | None, evidence: nn.Module | None = None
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
        general = self.general(values) if self.general else torch.nan
        return {
            contract.EMBEDDING: torch.where(site.unsqueeze(1) == 0, general, named),
            **({contract.PROBABILITIES: self.disease(values).softmax(dim=1)} if self.disease else {}),
            **({contract.EVIDENCE: self.evidence(values)} if self.evidence else {}),
            contract.SIGNATURE: values @ self.whitening,
        }


def fit_general_path(rows: Rows, sites: Sites, settings: BlindSettings) -> tuple[nn.Module, nn.Module]:
    """Return the network from reduced features to embeddings, and that from raw features to its adversary's logits."""
    torch.manual_seed(settings.seed)
    rows, width = rows.unlabelled().with_unknown_class(), max(1, round(GENERAL_SHARE * sites.prior.axes.shape[1]))
    values = sites.values(rows).to(training_device())
    with on_training_device():
        network, adversary = fit_general(TrainingTiles(rows, values), width, settings.general)
        code = nn.Sequential(network, Affine(*whitening(network(values)))).cpu()
    sample, adversary = rows.thinned(SAMPLE_ROWS, settings.seed), adversary.cpu()
    # The code is white, so this is the least-squares map to what the same tiles get under their own profiles.
    decoder = code(sites.values(sample)).T @ torch.tensor(sites.embed(sample)) / len(sample)

    return nn.Sequential(code, Affine(torch.zeros(width), decoder)), nn.Sequential(sites.reduce, code, adversary)


def fit_head(rows: Rows, sites: Sites, settings: BlindSettings) -> tuple[nn.Module, Floats]:
    """Return the disease head, and the labelled rows' probabilities from fits that left their patient out."""
    torch.manual_seed(settings.seed)
    values = sites.values(rows := rows.labelled()).to(training_device())
    with on_training_device():
        head, cross_fitted = fit_disease(rows, values, settings.disease, settings.seed)
    return head.cpu(), cross_fitted


def _tensor(values: Floats) -> Tensor:
    return torch.tensor(np.array(values, np.float32, order="C"))
