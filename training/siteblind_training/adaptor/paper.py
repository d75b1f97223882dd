"""The adaptor of "Hospital-Specific Bias in Patch-Based Pathology Models" (arXiv:2508.14779)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from siteblind.triton import contract
from siteblind_training.adaptor.hardware import training_device
from siteblind_training.adaptor.network import Adaptor, Standardise, mlp
from siteblind_training.adaptor.reversal import reverse_gradient
from siteblind_training.cohort.rows import Rows


@dataclass(frozen=True)
class PaperSettings:
    width: int = 512
    strength: float = 0.5
    """This is the paper's λ."""
    batch_size: int = 64
    epochs: int = 30
    learning_rate: float = 1e-4
    seed: int = 0


class PaperAdaptor(Adaptor):
    def __init__(self, projection: nn.Module, classifier: nn.Module) -> None:
        super().__init__()
        self.projection, self.classifier = projection, classifier

    def outputs(self, corrected: Tensor, site: Tensor) -> dict[str, Tensor]:
        embedding = self.projection(corrected)
        return {contract.EMBEDDING: embedding, contract.PROBABILITIES: self.classifier(embedding).softmax(dim=1)}


def fit_paper(rows: Rows, settings: PaperSettings) -> tuple[PaperAdaptor, nn.Module]:
    """Return the adaptor, and the network from features to its adversary's logits."""
    torch.manual_seed(settings.seed)
    device = training_device()
    projection = nn.Sequential(Standardise.fit(rows), mlp(rows.width, settings.width, settings.width))
    adaptor = PaperAdaptor(projection, nn.Linear(settings.width, len(rows.classes))).to(device)
    adversary = mlp(settings.width, 256, len(rows.sites)).to(device)
    optimiser = torch.optim.Adam([*adaptor.parameters(), *adversary.parameters()], settings.learning_rate, fused=True)
    label, site = torch.tensor(rows.label, device=device), torch.tensor(rows.site, device=device)
    for _ in range(settings.epochs):
        for batch in torch.randperm(len(rows)).split(settings.batch_size):
            embedding = adaptor.projection(rows.features(batch.numpy()).to(device))
            disease_loss = cross_entropy(adaptor.classifier(embedding), label[batch])
            # Equations 3 and 4 as printed: λ scales the reversal and again the loss, so the projection feels λ².
            site_loss = cross_entropy(adversary(reverse_gradient(embedding, settings.strength)), site[batch])
            optimiser.zero_grad()
            (disease_loss + settings.strength * site_loss).backward()
            optimiser.step()
    return adaptor.cpu().eval(), nn.Sequential(adaptor.projection, adversary.cpu())
