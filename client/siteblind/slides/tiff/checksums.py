"""Checks deflated tiles for OpenSlide, whose libtiff stops before the checksum and so decodes spoilt ones."""

import math
import zlib
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import tifffile

from siteblind.slides.source import Box

DEFLATE = (tifffile.COMPRESSION.ADOBE_DEFLATE, tifffile.COMPRESSION.DEFLATE)


class Checksums:
    """`sizes` are the (width, height) of OpenSlide's levels."""

    def __init__(self, path: Path, sizes: Sequence[tuple[int, int]]) -> None:
        with tifffile.TiffFile(path) as tiff:
            tiled = [page for page in (each.aspage() for each in tiff.pages) if page.is_tiled]
        self._path, self._sizes = path, sizes
        self._pages = [min(tiled, key=lambda page: abs(page.imagewidth - width), default=None) for width, _ in sizes]

    def verify(self, level: int, box: Box) -> None:
        """Raise `zlib.error` if a stored tile under `box`, given in that level's pixels, is spoilt."""
        if (page := self._pages[level]) is None or page.compression not in DEFLATE:
            return
        (width, height), columns = self._sizes[level], math.ceil(page.imagewidth / page.tilewidth)
        rows = _tiles(box.y, box.height, height, page.imagelength, page.tilelength)
        for row, column in product(rows, _tiles(box.x, box.width, width, page.imagewidth, page.tilewidth)):
            _verify_tile(self._path, page, row * columns + column)


def _tiles(start: int, length: int, side: int, stored_side: int, tile: int) -> range:
    """List the tiles along one axis. Where they overlap, the stored image is larger than the level."""
    return range(start * stored_side // side // tile, (min(start + length, side) - 1) * stored_side // side // tile + 1)


def _verify_tile(path: Path, page: Any, index: int) -> None:
    with path.open("rb") as file:
        file.seek(page.dataoffsets[index])
        if data := file.read(page.databytecounts[index]):
            zlib.decompress(data)
