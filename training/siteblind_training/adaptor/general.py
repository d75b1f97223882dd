"""The path for an unnamed hospital: as much of the tissue as can be kept while an adversary cannot name the site."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from siteblind_training.adaptor.dependence import site_dependence
from siteblind_training.adaptor.hardware import fast_matrices
from siteblind_training.adaptor.network import mlp
from siteblind_training.adaptor.reduction import COMPONENTS
from siteblind_training.adaptor.reversal import reverse_gradient
from siteblind_training.adaptor.tiles import TrainingTiles, centred


@dataclass(frozen=True)
class GeneralSettings:
    steps: int = 1200
    batch_size: int = 512
    hidden: int = 256
    learning_rate: float = 4e-3
    strength: float = 0.35
    adversary_steps: int = 3
    dependence: float = 0.1
    cubic: float = 0.01
    noise: float = 0.25
    adversary_noise: float = 0.5


class GeneralPath(nn.Module):
    def __init__(self, inputs: int, width: int, settings: GeneralSettings) -> None:
        super().__init__()
        hidden = settings.hidden
        self.direct = nn.Linear(inputs, width)
        self.correction = nn.Sequential(
            nn.Linear(inputs, hidden), nn.LayerNorm(hidden), nn.ReLU(), nn.Linear(hidden, width)
        )

    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            return torch.add(self.direct(values), self.correction(values))
        with fast_matrices():
            correction = self.correction(values)
        return torch.add(self.direct(values), correction.float())


class Adversary(nn.Module):
    """Names the site. It is told no label, or the network would learn to carry the training patients' labels."""

    def __init__(self, width: int, sites: int, hidden: int = 256) -> None:
        super().__init__()
        self.layers = mlp(width, hidden, hidden, sites, leak=0.1)

    def forward(self, embedding: Tensor) -> Tensor:
        with fast_matrices():
            logits: Tensor = self.layers(embedding)
        return logits.float()


def whitening(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the centre and matrix that give `values` unit covariance. Each column depends only on earlier ones."""
    centre = values.mean(dim=0)
    covariance = ((values - centre).T @ (values - centre) / len(values)).double()
    identity = torch.eye(len(covariance), dtype=torch.float64)
    factor = torch.linalg.cholesky(covariance + 1e-5 * covariance.diagonal().diag() + 1e-12 * identity)
    return centre, torch.linalg.solve_triangular(factor, identity, upper=False).T.float()


def fit_general(tiles: TrainingTiles, width: int, settings: GeneralSettings) -> tuple[GeneralPath, Adversary]:
    network = GeneralPath(tiles.values.shape[1], width, settings)
    adversary = Adversary(width, tiles.site_count)
    optimiser, adversary_optimiser = (
        torch.optim.Adam(part.parameters(), settings.learning_rate, (0.5, 0.99), fused=True)
        for part in (network, adversary)
    )
    size = max(settings.batch_size, 4 * width)  # Whitening needs many more tiles than columns.
    for step, batch in enumerate(tiles.batches(_sampling_weights(tiles), settings.steps, size)):
        progress = step / settings.steps
        optimiser.param_groups[0]["lr"] = settings.learning_rate * min(1, 2 * (1 - progress))
        pressure = min(1, 5 * progress)
        site, values = tiles.site[batch], _with_another_slides_look(tiles, batch)
        noisy = values + settings.noise * tiles.noise(size)
        embedding = network(noisy)
        # Unless it is whitened, the site survives in faint directions that the adversary is slow to learn.
        centre, matrix = whitening(embedding)
        embedding = (embedding - centre) @ matrix

        for _ in range(settings.adversary_steps - 1):
            adversary_optimiser.zero_grad()
            cross_entropy(adversary(_blurred(embedding.detach(), settings)), site).backward()
            adversary_optimiser.step()

        reversed_embedding = reverse_gradient(embedding, pressure * settings.strength)
        site_loss = cross_entropy(adversary(_blurred(reversed_embedding, settings)), site)
        dependence = site_dependence(embedding, tiles.site_beyond_class(batch), settings.cubic)
        loss = site_loss + pressure * settings.dependence * dependence - _explained(embedding, centred(values, site))
        optimiser.zero_grad()
        adversary_optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        adversary_optimiser.step()
    return network.eval().requires_grad_(False), adversary


def _sampling_weights(tiles: TrainingTiles) -> Tensor:
    """A site counts by the root of its size: small ones are heard, but a site of one slide does not have that slide
    erased as if it were a hospital."""
    return tiles.bag_share / torch.bincount(tiles.site, tiles.bag_share)[tiles.site].sqrt()


def _with_another_slides_look(tiles: TrainingTiles, batch: Tensor) -> Tensor:
    """Move tiles part of the way to another slide of their site: the game is then about sites, not about
    the few slides that we have of each."""
    shift = tiles.bag_means[tiles.bag[tiles.mates(batch)]] - tiles.bag_means[tiles.bag[batch]]
    return tiles.values[batch] + torch.rand(len(batch), 1) * shift


def _blurred(embedding: Tensor, settings: GeneralSettings) -> Tensor:
    return embedding + settings.adversary_noise * torch.randn_like(embedding)


def _explained(whitened: Tensor, target: Tensor) -> Tensor:
    """Return the share of the reduced features' variance that the best linear decoder rebuilds."""
    return (whitened.T @ target / len(target)).square().sum() / COMPONENTS
