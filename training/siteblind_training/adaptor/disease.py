"""The disease head: scores that owe nothing to the site. No embedding depends on it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from siteblind.types import Floats
from siteblind_training.adaptor.calibration import fit_calibration
from siteblind_training.adaptor.dependence import site_dependence
from siteblind_training.adaptor.hardware import fast_matrices
from siteblind_training.adaptor.tiles import TrainingTiles, centred, group_means, steps_for
from siteblind_training.cohort.rows import Rows

FOLDS = 4


@dataclass(frozen=True)
class DiseaseSettings:
    ridge: float = 2.0
    site_ridge: float = 3.0
    hidden: int = 192
    steps: int = 300
    batch_size: int = 256
    learning_rate: float = 3e-3
    noise: float = 1.0
    slide_noise: float = 1.25
    dependence: float = 2.0

    def suited_to(self, rows: Rows) -> DiseaseSettings:
        """Regularise less for tile labels, which say far more about a tile than its slide's label does."""
        if not rows.has_tile_labels:
            return self
        return replace(self, ridge=0.5, site_ridge=0.3, noise=0.7, slide_noise=0.5, dependence=0.5)


class Member(nn.Module):
    """Adds a linear discriminant and a small network with equal weight. They err differently, so the sum beats both."""

    def __init__(self, tiles: TrainingTiles, settings: DiseaseSettings) -> None:
        super().__init__()
        directions = _fit_discriminant(tiles, settings)
        self.directions = nn.Buffer(directions / _spread(tiles.values @ directions))
        self.network = _fit_network(tiles, settings)
        self.gain = nn.Buffer(1 / _spread(self.network(tiles.values)))

    def forward(self, values: Tensor) -> Tensor:
        scores: Tensor = values @ self.directions + self.gain * self.network(values)
        return scores


class DiseaseLogits(nn.Module):
    """The calibrated mean of members that each left out one fold of the patients."""

    def __init__(self, members: list[Member], scale: float, bias: Floats) -> None:
        super().__init__()
        self.members, self.scale, self.bias = nn.ModuleList(members), scale, nn.Buffer(torch.tensor(bias).float())

    def forward(self, values: Tensor) -> Tensor:
        return self.scale * torch.stack([member(values) for member in self.members]).mean(dim=0) + self.bias


def fit_disease(rows: Rows, values: Tensor, settings: DiseaseSettings, seed: int) -> tuple[DiseaseLogits, Floats]:
    """Fit the disease scores, and return each row's probabilities from the member that did not see its patient.

    The members learn from the rows that the zero-shot filter kept, and are calibrated on all, as serving sees all.
    """
    settings = settings.suited_to(rows)
    members, scores = [], torch.zeros(len(rows), len(rows.classes))
    for held_out in rows.folds(FOLDS, seed):
        mask, used = torch.tensor(held_out), ~held_out & rows.kept
        members.append(Member(TrainingTiles(rows.subset(used), values[torch.tensor(used)]), settings))
        scores[mask] = members[-1](values[mask])
    calibration = fit_calibration(scores.cpu().numpy(), np.eye(len(rows.classes))[rows.label])
    return DiseaseLogits(members, calibration.scale, calibration.bias), calibration.probabilities


def _fit_discriminant(tiles: TrainingTiles, settings: DiseaseSettings) -> Tensor:
    """Fit a ridge regression on what the labels describe: tiles, or else the means of slides.

    Directions along which the sites of one class differ are penalised further.
    """
    inputs, weights = tiles.bag_means[tiles.bag], tiles.bag_share
    if tiles.has_tile_labels:
        inputs, weights = tiles.values, torch.ones_like(weights)
    weights, targets = (weights / weights.sum())[:, None], one_hot(tiles.label, tiles.class_count).float()
    inputs, targets = (part - (weights * part).sum(dim=0) for part in (inputs, targets))
    shifts = group_means(tiles.values, tiles.cell)[tiles.cell] - tiles.class_means[tiles.label]
    scatter = (weights * inputs).T @ inputs + settings.site_ridge * (weights * shifts).T @ shifts
    return torch.as_tensor(
        torch.linalg.solve(scatter + settings.ridge * torch.eye(len(scatter)), (weights * inputs).T @ targets)
    )


def _fit_network(tiles: TrainingTiles, settings: DiseaseSettings) -> nn.Module:
    width, size = tiles.values.shape[1], settings.batch_size
    steps = steps_for(len(tiles.values), size, settings.steps)
    network = nn.Sequential(nn.Linear(width, settings.hidden), nn.GELU(), nn.Linear(settings.hidden, tiles.class_count))
    optimiser = torch.optim.AdamW(network.parameters(), settings.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, settings.learning_rate, total_steps=steps)
    class_weights = torch.bincount(tiles.label, tiles.bag_share)[tiles.label]
    for batch in tiles.batches(tiles.bag_share / class_weights, steps, size):
        # Another slide's quirks, at random strength, keep the network from recognising slides.
        other = torch.randint(len(tiles.values), (size,))
        quirks = (tiles.bag_means[tiles.bag[other]] - tiles.class_means[tiles.label[other]]) * torch.randn(size, 1)
        with fast_matrices():
            logits = network(tiles.values[batch] + settings.noise * tiles.noise(size) + settings.slide_noise * quirks)
        logits = logits.float() - logits.float().mean(dim=1, keepdim=True)
        dependence = site_dependence(centred(logits, tiles.label[batch]), tiles.site_beyond_class(batch), quadratic=0)
        loss = cross_entropy(logits, tiles.label[batch]) + settings.dependence * dependence
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return network.requires_grad_(False)


def _spread(scores: Tensor) -> Tensor:
    return (scores - scores.mean(dim=1, keepdim=True)).var(dim=0, correction=0).sum().sqrt().clamp(min=1e-6)
