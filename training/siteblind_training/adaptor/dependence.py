"""A closed-form measure of what an embedding says of the site, to back up an adversary that can be fooled."""

import torch
from torch import Tensor


def site_dependence(embedding: Tensor, sites: Tensor, cubic: float = 0.0, quadratic: float = 0.5) -> Tensor:
    """Return a loss with the gradient of HSIC under a polynomial kernel: how far the sites' first three moments differ.

    `sites` comes from `site_beyond_class`. Each tile's pairing with itself is left out, so that the estimate
    is about zero when the sites are alike. Autograd would take a dozen matrices of all pairs, and half of the training.
    """
    with torch.no_grad():
        gram = embedding @ embedding.T
        slope = (3 * cubic * gram).add_(2 * quadratic).mul_(gram).add_(1)
        slope.mul_(torch.mm(sites, sites.T, out=gram).fill_diagonal_(0))
        effective_sites = 1 / (1 - sites.square().sum(dim=1).mean()).clamp(min=1e-3)
        gradient = slope @ embedding * (2 * effective_sites / slope.numel())
    return (embedding * gradient).sum()
