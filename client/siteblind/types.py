"""Type aliases shared by all three packages."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[np.uint8]
"""Pixels are RGB, shaped (height, width, 3) or as a batch of those."""

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]

Result = TypeVar("Result")
Progress: TypeAlias = Callable[[int, int], None]
"""A progress callback is given the work done so far and the total."""


def ignore_progress(done: int, total: int) -> None:
    """Do nothing, which is the default because the library never prints."""
