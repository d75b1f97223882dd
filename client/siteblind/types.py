"""Type aliases shared by all three packages."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Pixels = NDArray[np.uint8]
"""Pixels are RGB, shaped (height, width, 3) or as a batch of those."""

type Floats = NDArray[np.floating[Any]]
type Integers = NDArray[np.integer[Any]]
type Mask = NDArray[np.bool_]

type Progress = Callable[[int, int], None]
"""A progress callback is given the work done so far and the total."""


def ignore_progress(done: int, total: int) -> None:
    """Do nothing, which is the default because the library never prints."""
