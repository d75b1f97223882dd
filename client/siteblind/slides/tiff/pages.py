"""Decodes the tiles or strips of a TIFF's pages into 8-bit RGB."""

import math
import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from siteblind.errors import SlideError
from siteblind.slides.codecs.jpeg import decode_jpeg
from siteblind.slides.codecs.jpeg2000 import decode_jpeg2000
from siteblind.slides.source import NOT_BRIGHTFIELD, TRUNCATED, on_white
from siteblind.slides.stored_tiles import Decoder, StoredLevel, require_sane_tiles
from siteblind.types import Mask, Pixels

RAW_ROWS = 64
SAMPLED_TILES = 32
JPEG2000 = (COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.APERIO_JP2000_RGB, COMPRESSION.JPEG2000)


def stored_level(pages: list[Any], files: list[int]) -> StoredLevel:
    """Read one page in colour, or three in grey, each from its own open file."""
    layout = pages[0].keyframe
    is_colour = layout.photometric == PHOTOMETRIC.RGB or (
        layout.photometric == PHOTOMETRIC.YCBCR and _reducing(pages[0])
    )
    is_rgb = is_colour and layout.samplesperpixel in (3, 4) and len(pages) == 1
    are_channels = layout.photometric == PHOTOMETRIC.MINISBLACK and layout.samplesperpixel * len(pages) == 3
    if not (is_rgb or are_channels) or layout.dtype not in (np.uint8, np.uint16) or layout.imagedepth > 1:
        raise SlideError(NOT_BRIGHTFIELD)
    channels = [_samples(page, file) for page, file in zip(pages, files, strict=True)]
    require_sane_tiles(channels)
    if channels[0].can_reduce:
        return channels[0]

    def decode(column: int, row: int, reduction: int) -> Pixels | None:
        parts = [part for channel in channels if (part := channel.decode(column, row, 1)) is not None]
        if len(parts) < len(channels):
            return None
        values = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        pixels = np.minimum(values >> shift, 255).astype(np.uint8) if values.itemsize > 1 else values
        return on_white(Image.fromarray(pixels)) if is_rgb and any(layout.extrasamples) else pixels[..., :3]

    shift = 0 if layout.dtype == np.uint8 else _used_bits(channels[0]) - 8
    return replace(channels[0], decode=decode)


def stored_tiles(page: Any) -> Mask:
    """Mark, by row and column, the tiles that a tiled page holds. The others were not scanned."""
    layout = page.keyframe
    rows, columns = -(-layout.imagelength // layout.tilelength), -(-layout.imagewidth // layout.tilewidth)
    return np.reshape(page.databytecounts[: rows * columns], (rows, columns)) > 0


def _used_bits(level: StoredLevel) -> int:
    """Cameras fill 10 to 16 of the bits, and few files say how many. The brightest values, those of glass, show it."""
    columns, rows = -(-level.width // level.tile_width), -(-level.height // level.tile_height)
    places = np.unique(np.linspace(0, columns * rows - 1, SAMPLED_TILES).astype(int)).tolist()
    tiles = (level.decode(place % columns, place // columns, 1) for place in places)
    brightest = max((int(tile[..., :3].max()) for tile in tiles if tile is not None), default=2**16 - 1)
    return max(8, (brightest.bit_length() + 1) // 2 * 2)


def _samples(page: Any, file: int) -> StoredLevel:
    """Read a page's samples as they are stored, whatever their number and depth."""
    layout, offsets, sizes, reducing = page.keyframe, page.dataoffsets, page.databytecounts, _reducing(page)
    if max(map(sum, zip(offsets, sizes, strict=True))) > os.fstat(file).st_size:
        raise SlideError(TRUNCATED)
    if len(offsets) != math.prod(layout.chunked):
        raise SlideError("Its stated size does not match the pixels that it holds; export it again.")
    if layout.is_final and not layout.is_tiled and layout.planarconfig == PLANARCONFIG.CONTIG:
        return _raw_samples(layout, offsets[0], file)
    width, height, decode_segment = layout.imagewidth, layout.imagelength, layout.decode
    tile_width, tile_height = (layout.tilewidth, layout.tilelength) if layout.is_tiled else (width, layout.rowsperstrip)
    columns = -(-width // tile_width)
    per_sample = columns * -(-height // tile_height)

    def decode(column: int, row: int, reduction: int) -> Pixels | None:
        indices = range(row * columns + column, len(offsets), per_sample)  # Several where colours are stored apart.
        if not sizes[indices[0]]:
            return None
        parts = [os.pread(file, sizes[index], offsets[index]) for index in indices]
        if reducing:
            return reducing(parts[0], reduction)
        planes = [decode_segment(*part, jpegtables=page.jpegtables)[0][0] for part in zip(parts, indices, strict=True)]
        return np.asarray(np.concatenate(planes, axis=2))

    return StoredLevel(width, height, tile_width, tile_height, reducing is not None, decode)


def _reducing(page: Any) -> Decoder | None:
    layout = page.keyframe
    if layout.planarconfig != PLANARCONFIG.CONTIG or layout.samplesperpixel != 3 or layout.dtype != np.uint8:
        return None
    is_rgb = layout.photometric == PHOTOMETRIC.RGB
    if layout.compression == COMPRESSION.JPEG:
        return partial(decode_jpeg, is_rgb=is_rgb, tables=page.jpegtables)
    if layout.compression in JPEG2000:  # Aperio states RGB for either kind.
        return partial(decode_jpeg2000, is_ycbcr=not is_rgb or layout.compression == COMPRESSION.APERIO_JP2000_YCBC)
    return None


def _raw_samples(layout: Any, offset: int, file: int) -> StoredLevel:
    """Uncompressed rows can be read in any number, however large the file's own strips are."""
    height, width, samples = layout.imagelength, layout.imagewidth, layout.samplesperpixel
    kind = layout.dtype.newbyteorder(layout.parent.byteorder)
    row_bytes = width * samples * kind.itemsize

    def decode(column: int, row: int, reduction: int) -> Pixels:
        data = os.pread(file, min(RAW_ROWS, height - row * RAW_ROWS) * row_bytes, offset + row * RAW_ROWS * row_bytes)
        return np.frombuffer(data, kind).reshape(-1, width, samples)

    return StoredLevel(width, height, width, RAW_ROWS, False, decode)
