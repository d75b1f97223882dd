"""Reads regions from a pyramid of stored tiles. Each is decoded once, at the smallest scale that serves."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path

import numpy as np

from siteblind.errors import SlideError
from siteblind.slides.source import Box, DamageError, Level, decoding
from siteblind.types import Pixels

CACHED_ROWS_PX = 512
LARGEST_CACHE_BYTES = 192 * 2**20
WHOLLY_CACHED_PX = 2**25
MAX_TILE_PX = 200_000_000
REDUCTIONS = (1, 2, 4, 8)
WHITE = np.full((1, 1, 3), 255, np.uint8)

type Decoder = Callable[[bytes, int], Pixels]
"""A decoder takes a stored tile's bytes and the factor by which to reduce it."""


@dataclass(frozen=True)
class StoredLevel:
    width: int
    height: int
    tile_width: int
    tile_height: int
    can_reduce: bool
    decode: Callable[[int, int, int], Pixels | None]
    """This takes a column, a row and a reduction, and returns None for a tile that was not scanned."""
    expect: Callable[[Iterable[tuple[int, int]]], None] = lambda tiles: None
    downsample: float = 1.0

    @property
    def reductions(self) -> list[int]:
        possible = REDUCTIONS if self.can_reduce else (1,)
        return [factor for factor in possible if not self.tile_width % factor and not self.tile_height % factor]


class Pyramid:
    def __init__(self, path: Path | None, stored: list[StoredLevel]) -> None:
        require_sane_tiles(stored)
        self._path, self._stored = path, stored
        self._ways = _ways_to_read(stored)
        self.levels = [level for level, _ in self._ways]
        self._tiles = [self._cached(index) for index in range(len(self.levels))]

    def read(self, level: int, box: Box) -> Pixels:
        width, height = self._tile_size(level)
        pixels = np.empty((box.height, box.width, 3), np.uint8)
        for (row, rows, to_rows), (column, columns, to_columns) in product(
            _spans(box.y, box.height, height), _spans(box.x, box.width, width)
        ):
            tile, target = self._tiles[level](column, row), pixels[to_rows, to_columns]
            if tile is not WHITE and tile[rows, columns].shape != target.shape:
                raise DamageError("A stored tile has the wrong size; export the slide again.")
            target[:] = 255 if tile is WHITE else tile[rows, columns]
        return pixels

    def expect(self, level: int, boxes: Iterable[Box]) -> None:
        width, height = self._tile_size(level)
        touched = (
            (column, row)
            for box in boxes
            for (row, *_), (column, *_) in product(_spans(box.y, box.height, height), _spans(box.x, box.width, width))
        )
        self._stored[self.levels[level].stored].expect(dict.fromkeys(touched))

    def _tile_size(self, level: int) -> tuple[int, int]:
        stored, reduction = self._stored[self.levels[level].stored], self._ways[level][1]
        return stored.tile_width // reduction, stored.tile_height // reduction

    def _cached(self, index: int) -> Callable[[int, int], Pixels]:
        """Return a decoder for the level that caches one band across the slide, which the grid's next row needs."""
        (level, reduction), (width, height) = self._ways[index], self._tile_size(index)
        stored, path = self._stored[level.stored], self._path  # Holding `self` would keep the tiles until a full GC.
        band = 3 * (level.width + width) * (CACHED_ROWS_PX + 2 * height)
        count = max(1, min(band, LARGEST_CACHE_BYTES) // (3 * width * height + 512))
        if level.width * level.height <= WHOLLY_CACHED_PX:
            count = -(-stored.width // stored.tile_width) * -(-stored.height // stored.tile_height)
        # The standard cache is several times as fast as one that makes threads wait for each other, so cells do that.
        cell_at = lru_cache(count)(lambda column, row: _Cell())

        def tile(column: int, row: int) -> Pixels:
            cell = cell_at(column, row)
            with cell.lock:
                if cell.pixels is None:
                    with decoding(path, DamageError):
                        pixels = stored.decode(column, row, reduction)
                    cell.pixels = WHITE if pixels is None else pixels
                return cell.pixels

        return tile


class _Cell:
    __slots__ = ("lock", "pixels")

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pixels: Pixels | None = None


def require_sane_tiles(levels: list[StoredLevel]) -> None:
    if not all(0 < level.tile_width * level.tile_height <= MAX_TILE_PX for level in levels):
        raise SlideError("Its pixels are stored in pieces of an absurd size; save it as a tiled, pyramidal TIFF.")


def require_sane_size(width: int, height: int) -> None:
    if width * height > MAX_TILE_PX:
        raise DamageError("A stored tile claims an absurd size; export the slide again.")


def _ways_to_read(stored: list[StoredLevel]) -> list[tuple[Level, int]]:
    """List each level with its reductions, finest first. A reduction is left out if a stored level does as well."""
    downsamples = [level.downsample for level in stored]
    return [
        (Level(max(1, level.width // factor), max(1, level.height // factor), downsample * factor, index), factor)
        for index, (level, downsample, next_stored) in enumerate(
            zip(stored, downsamples, [*downsamples[1:], np.inf], strict=True)
        )
        for factor in level.reductions
        if factor == 1 or downsample * factor < 0.98 * next_stored
    ]


def _spans(start: int, length: int, step: int) -> list[tuple[int, slice, slice]]:
    """List, along one axis, each tile that a range touches, the part of it that is needed, and where that goes."""
    spans = []
    for index in range(start // step, (start + length - 1) // step + 1):
        first, last = max(start, index * step), min(start + length, (index + 1) * step)
        spans.append((index, slice(first - index * step, last - index * step), slice(first - start, last - start)))
    return spans
