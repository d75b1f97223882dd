"""A closed-form measure of what an embedding says of the site, to back up an adversary that can be fooled."""

from torch import Tensor


def site_dependence(embedding: Tensor, sites: Tensor, cubic: float = 0.0, quadratic: float = 0.5) -> Tensor:
    """HSIC under a polynomial kernel: how far the sites' first, second and third moments differ.

    `sites` comes from `site_beyond_class`. Each tile's pairing with itself is left out, so that the estimate
    is about zero when the sites are alike.
    """
    pairs = (sites @ sites.T).fill_diagonal_(0)
    gram = embedding @ embedding.T
    kernel = gram * (1 + gram * (quadratic + cubic * gram))
    effective_sites = 1 / (1 - sites.square().sum(dim=1).mean()).clamp(min=1e-3)
    return (kernel * pairs).mean() * effective_sites
