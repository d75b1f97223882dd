"""Reduced training tiles in memory, with the statistics and random draws that the networks of our method need."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from siteblind_training.cohort.rows import Rows

NOISE_POOL = 8192
MOST_EPOCHS, FEWEST_STEPS = 50, 20


def steps_for(examples: int, batch_size: int, most: int) -> int:
    """A tiny cohort gains nothing from being gone through a thousand times."""
    return min(most, max(FEWEST_STEPS, MOST_EPOCHS * examples // batch_size))


def group_means(values: Tensor, group: Tensor, count: int | None = None) -> Tensor:
    """Return the mean row of each group, or zero for a group without rows."""
    sizes = torch.bincount(group, minlength=count or 0)
    return values.new_zeros(len(sizes), values.shape[1]).index_add(0, group, values) / sizes.clamp(min=1)[:, None]


def centred(values: Tensor, group: Tensor) -> Tensor:
    return values - group_means(values, group)[group]


class TrainingTiles:
    """A bag is one slide's tiles of one class; a cell is one site's tiles of one class."""

    def __init__(self, rows: Rows, values: Tensor) -> None:
        self.values, self.has_tile_labels = values, rows.has_tile_labels
        self.class_count, self.site_count = len(rows.classes), len(rows.sites)
        self.label, self.site, self.bag = (torch.tensor(codes) for codes in (rows.label, rows.site, rows.bag))
        self.cell = self.site * self.class_count + self.label
        self.bag_means = group_means(values, self.bag)
        self.class_means = group_means(values, self.label, self.class_count)
        self.bag_share = 1 / torch.bincount(self.bag)[self.bag]
        """Under these weights every bag counts once."""
        self._by_cell, self._cell_sizes = self.cell.argsort(stable=True), torch.bincount(self.cell)
        self._cell_starts = self._cell_sizes.cumsum(0) - self._cell_sizes
        self._noise = torch.randn(NOISE_POOL, values.shape[1])

    def batches(self, weights: Tensor, steps: int, size: int) -> Tensor:
        return torch.multinomial(weights, steps * size, replacement=True).view(steps, size)

    def noise(self, count: int) -> Tensor:
        """Draw noise from a pool, because making it afresh would take as long as the training step."""
        return self._noise[torch.randint(NOISE_POOL, (count,))]

    def mates(self, batch: Tensor) -> Tensor:
        """Pick for each tile a random one of the same site and class."""
        cell = self.cell[batch]
        return self._by_cell[self._cell_starts[cell] + torch.randint(2**31, cell.shape) % self._cell_sizes[cell]]

    def site_beyond_class(self, batch: Tensor) -> Tensor:
        """Return one-hot sites less what the class predicts of them, so that case mix is not taken for leakage."""
        return centred(one_hot(self.site[batch], self.site_count).float(), self.label[batch])
