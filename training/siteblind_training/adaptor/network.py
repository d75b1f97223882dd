"""What is kept of a trained adaptor. The adversary is no part of it, so it cannot be exported."""

from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn

from siteblind_training.cohort.rows import Rows


class Standardise(nn.Module):
    def __init__(self, mean: Tensor, spread: Tensor) -> None:
        super().__init__()
        self.mean, self.spread = nn.Buffer(mean), nn.Buffer(spread)

    @classmethod
    def fit(cls, rows: Rows) -> Self:
        mean = torch.stack([chunk.double().sum(0) for chunk in rows.chunks()]).sum(0) / len(rows)
        spread = (torch.stack([(chunk - mean).square().sum(0) for chunk in rows.chunks()]).sum(0) / len(rows)).sqrt()
        # A feature that barely varied in training must not be blown up when it does at serving.
        return cls(mean.float(), spread.clamp(min=0.1 * float(spread.mean()) or 1.0).float())

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.spread


class Affine(nn.Module):
    def __init__(self, centre: Tensor, matrix: Tensor) -> None:
        super().__init__()
        self.centre, self.matrix = nn.Buffer(centre), nn.Buffer(matrix.contiguous())

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.centre) @ self.matrix


class Adaptor(nn.Module):
    """Maps features to an embedding and probabilities. `site` has the number of each row's profile, or 0."""

    def corrected(self, features: Tensor, site: Tensor) -> Tensor:
        """Return the features with the hospital's shift taken off."""
        return features

    def outputs(self, corrected: Tensor, site: Tensor) -> dict[str, Tensor]:
        """Return the outputs under their names in the served model."""
        raise NotImplementedError

    def forward(self, features: Tensor, site: Tensor) -> dict[str, Tensor]:
        return self.outputs(self.corrected(features, site), site)


def mlp(*widths: int, leak: float = 0) -> nn.Sequential:
    """Build linear layers of these widths, with ReLU between them."""
    layers = [
        layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.LeakyReLU(leak) if leak else nn.ReLU())
    ]
    return nn.Sequential(*layers[:-1])
