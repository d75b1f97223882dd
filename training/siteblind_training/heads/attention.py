"""Attention-based multiple-instance pooling (Ilse et al., 2018), with a branch for each class as in CLAM.

A tile's attention is the softmax of its own evidence for the class. A separate, gated attention network did no better
on subtypes, and worse on small foci, where it learned the training patients' tiles by heart.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from siteblind.types import Floats
from siteblind_training.adaptor.hardware import fast_matrices
from siteblind_training.adaptor.sites import Sites
from siteblind_training.adaptor.tiles import NOISE_POOL, centred
from siteblind_training.cohort.rows import Rows

FOLDS, HIDDEN, STEPS, SLIDES_PER_STEP = 4, 64, 300, 16
TILES_PER_STEP = 2048
"""A larger slide shows another random part of itself at each step."""


@dataclass(frozen=True)
class AttentionSettings:
    focus: int | None
    """Only this class has evidence, so a slide is of another by having none. If it is None, every class has its own."""
    noise: float
    slide_noise: float
    learning_rate: float


def candidates(classes: int, positive: int | None) -> list[AttentionSettings]:
    """List a pooling for classes that fill a slide, and for two classes one for each that may lie in a small focus."""
    focal = [] if classes > 2 else [0, 1] if positive is None else [positive]
    return [AttentionSettings(None, 1.0, 1.0, 3e-3), *(AttentionSettings(focus, 0.4, 0.4, 2e-2) for focus in focal)]


class Evidence(nn.Module):
    """Maps debiased, reduced features to each class's evidence, as the mean of its members."""

    def __init__(self, members: list[nn.Module], classes: int, focus: int | None) -> None:
        super().__init__()
        mixing = torch.eye(classes)
        mixing = mixing if focus is None else torch.outer(2 * mixing[focus] - 1, mixing[focus])
        self.members, self.mixing = nn.ModuleList(members), nn.Buffer(mixing)

    def forward(self, values: Tensor) -> Tensor:
        return torch.stack([member(values) for member in self.members]).mean(dim=0) @ self.mixing


class Bags:
    """Each slide's reduced features, and what its hospital's profile takes off them."""

    def __init__(self, rows: Rows, sites: Sites) -> None:
        self.rows = rows
        self.values = torch.cat([sites.reduce(chunk).half() for chunk in rows.chunks()])
        self.tiles = torch.tensor(rows.slide.argsort(kind="stable")).split(np.bincount(rows.bag).tolist())
        self.first = np.array([int(tiles[0]) for tiles in self.tiles])
        self.label = torch.tensor(rows.label[self.first])
        shifts = {site: profile.shift @ sites.prior.reduction for site, profile in sites.profiles.items()}
        self.shifts = torch.tensor(np.stack([shifts[site] for site in rows.site[self.first]])).float()
        self.quirks = centred(torch.stack([self.values[tiles].float().mean(dim=0) for tiles in self.tiles]), self.label)


def fit_attention(rows: Rows, sites: Sites, settings: AttentionSettings, seed: int) -> tuple[Evidence, Floats]:
    """Fit on slide labels, and return each row's evidence from the member that did not see its patient."""
    torch.manual_seed(seed)
    bags, members, cross_fitted = Bags(rows, sites), [], torch.zeros(len(rows), len(rows.classes))
    for held_out in rows.folds(FOLDS, seed):
        member = _fit_member(bags, torch.tensor(np.flatnonzero(~held_out[bags.first])), settings)
        members += list(member.members)
        for slide in np.flatnonzero(held_out[bags.first]):
            cross_fitted[bags.tiles[slide]] = member(bags.values[bags.tiles[slide]] - bags.shifts[slide])
    return Evidence(members, len(rows.classes), settings.focus), cross_fitted.numpy()


def _fit_member(bags: Bags, slides: Tensor, settings: AttentionSettings) -> Evidence:
    width, classes, label = bags.values.shape[1], len(bags.rows.classes), bags.label[slides]
    layers = nn.Sequential(nn.Linear(width, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, classes))
    network, noise = Evidence([layers], classes, settings.focus), settings.noise * torch.randn(NOISE_POOL, width)
    optimiser = torch.optim.AdamW(network.parameters(), settings.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, settings.learning_rate, total_steps=STEPS)
    drawn = slides[torch.multinomial(1 / torch.bincount(label)[label], STEPS * SLIDES_PER_STEP, replacement=True)]
    for batch in drawn.view(STEPS, -1):
        parts = [_some_of(bags.tiles[slide]) for slide in batch]
        bag = torch.repeat_interleave(torch.tensor([len(part) for part in parts]))
        # Half of the slides keep their hospital's look, because serving may not be told the hospital.
        offsets = -bags.shifts[batch] * (torch.rand(len(batch), 1) < 0.5)
        others = slides[torch.randint(len(slides), batch.shape)]
        offsets += settings.slide_noise * torch.randn(len(batch), 1) * bags.quirks[others]
        values = noise[torch.randint(NOISE_POOL, bag.shape)].add_(offsets[bag]).add_(bags.values[torch.cat(parts)])
        with fast_matrices():
            evidence = network(values)
        loss = cross_entropy(_attended(evidence.float(), bag, len(batch)), bags.label[batch])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return network.requires_grad_(False)


def _some_of(tiles: Tensor) -> Tensor:
    return tiles if len(tiles) <= TILES_PER_STEP else tiles[torch.randperm(len(tiles))[:TILES_PER_STEP]]


def _attended(evidence: Tensor, bag: Tensor, count: int) -> Tensor:
    """This is `pooling_statistic`'s attention for many slides at once, with gradients."""
    zeros = evidence.new_zeros(count, evidence.shape[1])
    highest = zeros.scatter_reduce(0, bag[:, None].expand_as(evidence), evidence.detach(), "amax", include_self=False)
    odds = (evidence - highest[bag]).exp()
    return zeros.index_add(0, bag, odds * evidence) / zeros.index_add(0, bag, odds)
