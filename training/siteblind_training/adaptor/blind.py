"""Our method. The embedding holds disease scores and morphology, and neither tells the site."""

from dataclasses import dataclass, field

import numpy as np
import scipy.fft
import scipy.linalg
import torch
from torch import Tensor, nn

from siteblind.errors import CohortError
from siteblind.types import Floats
from siteblind_training.adaptor.disease import DiseaseSettings, fit_disease
from siteblind_training.adaptor.hardware import on_training_device, training_device
from siteblind_training.adaptor.morphology import MorphologySettings, fit_morphology, whitening
from siteblind_training.adaptor.network import Adaptor, Affine, Fitted
from siteblind_training.adaptor.reduction import fit_reduction
from siteblind_training.adaptor.tiles import TrainingTiles
from siteblind_training.cohort.rows import Rows

MORPHOLOGY_COLUMNS = 31
WIDEST = 1024


@dataclass(frozen=True)
class BlindSettings:
    width: int | None = None
    disease_share: float = 0.7
    """The disease scores get this share of the embedding's variance, and so of the distances in it."""
    max_rows: int = 200_000
    seed: int = 0
    disease: DiseaseSettings = field(default_factory=DiseaseSettings)
    morphology: MorphologySettings = field(default_factory=MorphologySettings)

    def width_for(self, class_count: int) -> int:
        width = class_count - 1 + MORPHOLOGY_COLUMNS if self.width is None else self.width
        if not class_count <= width <= WIDEST:
            raise CohortError(f"With {class_count} classes, `width=` must lie between {class_count} and {WIDEST}.")
        return width


class SideBySide(nn.ModuleList):
    def forward(self, values: Tensor) -> Tensor:
        return torch.cat([part(values) for part in self], dim=1)


def fit_blind(rows: Rows, settings: BlindSettings) -> Fitted:
    torch.manual_seed(settings.seed)
    rows = rows.thinned(settings.max_rows, settings.seed)
    class_count = len(rows.classes)
    reduce = fit_reduction(rows, settings.seed)
    values = torch.cat([reduce(chunk) for chunk in rows.chunks()]).to(training_device())
    with on_training_device():
        logits, cross_fitted = fit_disease(rows, values, settings.disease, settings.seed)
        # Logits have one degree of freedom fewer than there are classes.
        contrasts = torch.tensor(scipy.linalg.helmert(class_count)).float()
        disease = nn.Sequential(logits, Affine(torch.zeros(class_count), contrasts.T))
        tiles = TrainingTiles(rows, values)
        morphology, adversary = fit_morphology(tiles, disease, settings.width_for(class_count), settings.morphology)
        columns = SideBySide([disease, morphology])
        unscaled = columns(values)
        whiten = Affine(*whitening(unscaled))
        arrange = _arrangement(unscaled, whiten, values, class_count - 1, settings.disease_share)
        # Spread over all columns, the disease keeps its share even for a user who standardises each column.
        turn = torch.tensor(scipy.fft.dct(np.eye(len(arrange.centre)), norm="ortho")).float().T
        classifier = _classifier(arrange, turn, contrasts)
        embed = Affine(arrange.centre, arrange.matrix @ turn)
    adaptor = Adaptor(nn.Sequential(reduce, columns, embed), classifier).cpu().eval().requires_grad_(False)
    whiten, adversary = whiten.cpu(), adversary.cpu()

    @torch.no_grad()
    def guess_site(unseen: Rows) -> Floats:
        embedding = whiten(columns(reduce(unseen.features())))
        return np.asarray(adversary(embedding, torch.tensor(unseen.label)).softmax(dim=1))

    return Fitted(adaptor, guess_site, (rows, cross_fitted))


def _arrangement(unscaled: Tensor, whiten: Affine, values: Tensor, scores: int, disease_share: float) -> Affine:
    """Keeps the disease scores first. Morphology follows as uncorrelated columns, each as large as what it explains."""
    decoder = whiten(unscaled)[:, scores:].T @ values / len(values)
    explained, axes = torch.linalg.eigh(decoder @ decoder.T)
    explained, axes = explained.flip(0).clamp(min=1e-3 * float(explained.max()) + 1e-12), axes.flip(1)
    morphology = whiten.matrix[:, scores:] @ axes * ((1 - disease_share) * explained / explained.sum()).sqrt()
    gain = (disease_share / unscaled[:, :scores].var(dim=0).sum().clamp(min=1e-12)).sqrt()
    return Affine(whiten.centre, torch.cat([gain * torch.eye(len(whiten.centre), scores), morphology], dim=1))


def _classifier(arrange: Affine, turn: Tensor, contrasts: Tensor) -> Affine:
    """Reads the logits back from the embedding."""
    gain = arrange.matrix[0, 0]
    return Affine(-gain * arrange.centre @ turn, turn[: len(contrasts)].T @ contrasts / gain)
