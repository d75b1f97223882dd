"""The gradient reversal layer (Ganin et al., 2016)."""

from torch import Tensor


def reverse_gradient(values: Tensor, strength: float) -> Tensor:
    """Pass the values on unchanged, and multiply their gradient by `-strength`."""
    constant = values.detach()
    return constant - strength * (values - constant)
