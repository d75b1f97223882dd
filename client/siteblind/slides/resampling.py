"""Resamples by area. Training and serving must both use this, because another filter moves the embeddings."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from siteblind.types import Floats, Integers, Pixels

LARGEST_TILE_PIXELS = 1000 * 1000  # A larger picture outgrows the processor's cache as floats.
BAND_ROWS = 4


def resample(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    """Return the picture at `size` (width, height), each pixel being the mean of the area that it covers."""
    (rows, columns), (width, height) = pixels.shape[:2], size
    if not (height < rows and width < columns and rows * columns <= LARGEST_TILE_PIXELS):
        return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), dtype=np.uint8)
    # Matrix products shrink a tile about twice as fast as OpenCV, and round halves to even, as stored models expect.
    turned = cv2.transpose(_shrink_rows(pixels.reshape(rows, -1), height))
    rounded = cv2.convertScaleAbs(_shrink_rows(turned.reshape(columns, -1), width))
    return np.asarray(cv2.transpose(rounded.reshape(-1, height)), np.uint8).reshape(height, width, *pixels.shape[2:])


def _shrink_rows(values: NDArray[Any], count: int) -> Floats:
    sources, weights = _bands(len(values), count)
    means = weights @ values.take(sources, axis=0).astype(np.float32, copy=False)
    return np.asarray(means.reshape(-1, values.shape[1])[:count])


@lru_cache(maxsize=64)
def _bands(before: int, after: int) -> tuple[Integers, Floats]:
    """For each band of a few new rows, return the old rows that it covers and their share of each new row."""
    edges = np.arange(-(-after // BAND_ROWS) * BAND_ROWS + 1) * before / after
    tops, bottoms = edges[:-1].reshape(-1, BAND_ROWS, 1), edges[1:].reshape(-1, BAND_ROWS, 1)
    first = tops[:, 0].astype(np.int64)
    sources = first + np.arange(int(np.ceil(bottoms[:, -1] - first).max()))
    overlaps = np.minimum(bottoms, sources[:, None] + 1) - np.maximum(tops, sources[:, None])
    return np.minimum(sources, before - 1), (overlaps.clip(0) * after / before).astype(np.float32)
