import torch

from siteblind_training.adaptor.dependence import site_dependence


def test_the_gradient_is_that_of_hsic():
    torch.manual_seed(0)
    embedding, sites = torch.randn(30, 4, requires_grad=True), torch.eye(3)[torch.arange(30) % 3] - 1 / 3
    gram = embedding @ embedding.T
    hsic = 3 * ((gram + 0.5 * gram**2 + 0.1 * gram**3) * (sites @ sites.T).fill_diagonal_(0)).mean()
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, embedding) for loss in (site_dependence(embedding, sites, 0.1), hsic))
    )
