"""Type aliases shared by all three packages."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[np.uint8]
"""RGB, as (height, width, 3) or a batch of those."""

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]

Progress: TypeAlias = Callable[[int, int], None]
"""Told the work done so far and the total."""


def ignore_progress(done: int, total: int) -> None:
    """The default `Progress`: the library prints nothing."""
