"""Sorts the images of a DICOM series into the levels of one focal plane. Any ratio between levels will do."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from pydicom.uid import JPEG2000TransferSyntaxes, JPEGBaseline8Bit
from wsidicom.codec import Codec
from wsidicom.geometry import Point
from wsidicom.instance import TileType
from wsidicom.instance.tile_index.full_tile_index import FullTileIndex
from wsidicom.instance.tile_index.sparse_tile_index import SparseTileIndex

from siteblind.errors import SlideError
from siteblind.slides.codecs.jpeg import decode_jpeg
from siteblind.slides.codecs.jpeg2000 import decode_jpeg2000
from siteblind.slides.stored_tiles import Decoder, StoredLevel
from siteblind.types import Pixels

SAME_ORIGIN_MM = 0.02
SAME_EXTENT = 0.01


class _Image:
    """An instance, or the parts of a concatenation. Each part has a `dataset` and can `read_frame`."""

    def __init__(self, parts: list[Any]) -> None:
        self._parts = sorted(parts, key=lambda part: part.frame_offset)
        self.about, datasets = parts[0].dataset, [part.dataset for part in self._parts]
        self.index = (FullTileIndex if self.about.tile_type == TileType.FULL else SparseTileIndex)(datasets)
        self.size = self.about.image_size

    def starts_like(self, base: "_Image") -> bool:
        own, other, pixel = (
            self.about.image_coordinate_system,
            base.about.image_coordinate_system,
            self.about.pixel_spacing,
        )
        tolerance = max(SAME_ORIGIN_MM, pixel.width if pixel else 0)
        return own is None or other is None or bool(own.origin_and_rotation_match(other, tolerance))

    def spans_like(self, base: "_Image") -> bool:
        """Tell whether this level covers the same area as the base. A padded one would misplace the tissue."""
        own, other = self.about.pixel_spacing, base.about.pixel_spacing
        if not (own and other):
            return True
        expected = np.array(base.size.to_tuple()) * (other.width / own.width, other.height / own.height)
        return bool(np.allclose(self.size.to_tuple(), expected, rtol=SAME_EXTENT, atol=1))

    def _frame_finder(self, z: float, light: str) -> Callable[[int, int], int]:
        """Return a function from a column and a row to the index of their frame, which is negative if there is none."""
        if self.about.tile_type != TileType.FULL:
            return lambda column, row: int(self.index.get_frame_index(Point(column, row), z, light))
        first, columns = int(self.index.get_frame_index(Point(0, 0), z, light)), int(self.index.tiled_size.width)
        return lambda column, row: first + row * columns + column  # The library works out the plane anew each time.

    def level(self, z: float, light: str) -> StoredLevel:
        parts, about, syntax = self._parts, self.about, self._parts[0].transfer_syntax
        reducing = _reducing_decoder(syntax, about.photometric_interpretation)
        codec = Codec.create(
            syntax, about.samples_per_pixel, about.bits, about.tile_size, about.photometric_interpretation
        )
        offsets, index_of = [part.frame_offset for part in parts], self._frame_finder(z, light)

        def decode(column: int, row: int, reduction: int) -> Pixels | None:
            if (index := index_of(column, row)) < 0:
                return None
            frame = parts[bisect_right(offsets, index) - 1].read_frame(index)
            return reducing(frame, reduction) if reducing else np.asarray(codec.decoder.decode(frame))

        def expect(tiles: Iterable[tuple[int, int]]) -> None:
            indices = [index_of(*tile) for tile in tiles]
            for part in parts:
                part.expect(indices)

        size, tile = self.size, about.tile_size
        return StoredLevel(size.width, size.height, tile.width, tile.height, reducing is not None, decode, expect)


def _reducing_decoder(syntax: str, photometric: str) -> Decoder | None:
    if syntax == JPEGBaseline8Bit:
        return partial(decode_jpeg, is_rgb=photometric == "RGB")
    if syntax in JPEG2000TransferSyntaxes:
        return partial(decode_jpeg2000, is_ycbcr=photometric.startswith("YBR_FULL"))
    return None


def stored_levels(readers: list[Any], width: int) -> tuple[list[StoredLevel], int, int]:
    """Return the levels of the middle focal plane, its index and the plane count. The finest must be `width` wide."""
    parts = defaultdict(list)
    for reader in readers:
        parts[reader.dataset.uids.identifier].append(reader)
    images = sorted(map(_Image, parts.values()), key=lambda image: -image.size.width)
    if (base := images[0]).size.width != width:
        raise SlideError("Its finest level is damaged or in an unsupported encoding; export it again.")
    if not all(image.starts_like(base) for image in images):
        raise SlideError("The series holds several scans; put each in a series of its own.")
    light = base.index.optical_paths[0]
    images = [image for image in images if light in image.index.optical_paths and image.spans_like(base)]
    planes = sorted({z for image in images if image.size == base.size for z in image.index.focal_planes})
    z, levels = planes[len(planes) // 2], dict[int, _Image]()
    for image in images:
        if z in image.index.focal_planes:
            levels.setdefault(image.size.width, image)
    return [image.level(z, light) for image in levels.values()], len(planes) // 2, len(planes)
