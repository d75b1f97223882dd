"""Attention-based multiple-instance pooling (Ilse et al., 2018), with a branch for each class as in CLAM.

A tile's attention is the softmax of its own evidence for the class. A separate, gated attention network did no better
on subtypes, and worse on small foci, where it learned the training patients' tiles by heart.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, gelu

from siteblind.types import Floats
from siteblind_training.adaptor.hardware import fast_matrices
from siteblind_training.adaptor.sites import Sites
from siteblind_training.adaptor.tiles import NOISE_POOL, group_means, steps_for
from siteblind_training.cohort.rows import Rows

FOLDS, HIDDEN, STEPS, SLIDES_PER_STEP = 4, 64, 300, 20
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
    """Maps debiased, reduced features to each class's evidence, as the mean of several small networks.

    These members lie side by side in one layer, so that training them all takes one pass over the tiles.
    """

    def __init__(self, width: int, members: int, classes: int, focus: int | None) -> None:
        super().__init__()
        mixing = torch.eye(classes)
        self.mixing = nn.Buffer(mixing if focus is None else torch.outer(2 * mixing[focus] - 1, mixing[focus]))
        self.first = nn.Linear(width, members * HIDDEN)
        self.last = nn.Parameter(torch.empty(members, HIDDEN, classes).uniform_(-(HIDDEN**-0.5), HIDDEN**-0.5))
        self.bias = nn.Parameter(torch.zeros(members, classes))

    def of_members(self, values: Tensor, added: Tensor | float = 0) -> Tensor:
        """Return the evidence by tile, member and class. `added` goes into the hidden layer."""
        evidence: Tensor = gelu(self.first(values) + added) @ torch.block_diag(*self.last)
        return (evidence.float().view(-1, *self.bias.shape) + self.bias) @ self.mixing

    def forward(self, values: Tensor) -> Tensor:
        return self.of_members(values).mean(dim=1)


class Bags:
    """Each slide's reduced features, what its hospital's profile takes off them, and which members learn from it."""

    def __init__(self, rows: Rows, sites: Sites, seed: int) -> None:
        self.values = torch.cat([sites.reduce(chunk).half() for chunk in rows.chunks()])
        self.tiles = list(map(torch.tensor, rows.by_slide()))
        first = np.array([int(tiles[0]) for tiles in self.tiles])
        self.label = torch.tensor(rows.label[first])
        self.shifts = sites.shifts(rows.site[first]) @ sites.reduce.matrix
        self.is_seen = torch.tensor(~np.stack([held_out[first] for held_out in rows.folds(FOLDS, seed)]))
        """There is a row for each member."""
        self._means = torch.stack([self.values[tiles].float().mean(dim=0) for tiles in self.tiles])
        # Each member gets the class means of its own slides. Those of all would tell it the held-out labels.
        self._class_means = torch.stack(
            [group_means(self._means[seen], self.label[seen], len(rows.classes)) for seen in self.is_seen]
        )

    def quirks(self, count: int) -> Tensor:
        """Draw for each member how some of its own slides differ from the mean of their class."""
        others = torch.multinomial(self.is_seen.float(), count, replacement=True)
        return self._means[others] - self._class_means[torch.arange(len(others))[:, None], self.label[others]]


def fit_attention(rows: Rows, sites: Sites, settings: AttentionSettings, seed: int) -> tuple[Evidence, Floats]:
    """Fit on slide labels, and return each row's evidence from the member that did not learn from its patient."""
    torch.manual_seed(seed)
    bags, cross_fitted = Bags(rows, sites, seed), torch.zeros(len(rows), len(rows.classes))
    network = _fit_members(bags, len(rows.classes), settings)
    for tiles, shift, seen in zip(bags.tiles, bags.shifts, bags.is_seen.T, strict=True):
        cross_fitted[tiles] = network.of_members(bags.values[tiles] - shift)[:, seen.int().argmin()]
    return network, cross_fitted.numpy()


def _fit_members(bags: Bags, classes: int, settings: AttentionSettings) -> Evidence:
    width, steps = bags.values.shape[1], steps_for(len(bags.label), SLIDES_PER_STEP, STEPS)
    network = Evidence(width, len(bags.is_seen), classes, settings.focus)
    noise = settings.noise * torch.randn(NOISE_POOL, width)
    optimiser = torch.optim.AdamW(network.parameters(), settings.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, settings.learning_rate, total_steps=steps)
    drawn = torch.multinomial(1 / torch.bincount(bags.label)[bags.label], steps * SLIDES_PER_STEP, replacement=True)
    for batch in drawn.view(steps, -1):
        parts = [_some_of(bags.tiles[slide]) for slide in batch.tolist()]
        bag = torch.repeat_interleave(torch.tensor([len(part) for part in parts]))
        # Half of the slides keep their hospital's look, because serving may not be told the hospital.
        offsets = -bags.shifts[batch] * (torch.rand(len(batch), 1) < 0.5)
        strengths = settings.slide_noise * torch.randn(len(bags.is_seen), len(batch), 1)
        offsets = offsets + strengths * bags.quirks(len(batch))
        added = (offsets @ network.first.weight.view(-1, HIDDEN, width).mT).transpose(0, 1).flatten(1)
        values = noise[torch.randint(NOISE_POOL, bag.shape)].add_(bags.values[torch.cat(parts)])
        with fast_matrices():
            evidence = network.of_members(values, added.index_select(0, bag))
        logits = _attended(evidence.float().flatten(1), bag, len(batch)).view(-1, classes)
        losses = cross_entropy(logits, bags.label[batch].repeat_interleave(len(bags.is_seen)), reduction="none")
        optimiser.zero_grad()
        (losses * bags.is_seen[:, batch].T.flatten()).mean().backward()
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
