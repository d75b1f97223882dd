"""TIFF through tifffile: OME-TIFF, tiled and untiled TIFF, and Aperio slides."""

import math
import os
import re
import struct
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from siteblind.errors import SlideError
from siteblind.slides.codecs.jpeg import decode_jpeg
from siteblind.slides.codecs.jpeg2000 import decode_jpeg2000
from siteblind.slides.source import NOT_BRIGHTFIELD, TRUNCATED, Box, DamageError, decoding, on_white
from siteblind.slides.stored_tiles import Decoder, Pyramid, StoredLevel
from siteblind.slides.tiff.metadata import tiff_metadata
from siteblind.types import Pixels

ASSOCIATED = re.compile(r"^(label|macro|overview|thumbnail|map)( image)?$", re.IGNORECASE)
RAW_ROWS = 64
JPEG2000 = (COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.APERIO_JP2000_RGB, COMPRESSION.JPEG2000)


class TiffSource:
    def __init__(self, path: Path) -> None:
        with decoding(path):
            self._tiff = tifffile.TiffFile(path)
            _require_whole(self._tiff)
            series = _main_series(self._tiff)
            stacks = _plane_stacks(self._tiff, series)
            plane = len(stacks[0]) // 2
            pages = [stack[plane] for stack in stacks if len(stack) == len(stacks[0])]
            file = self._tiff.filehandle.fileno()
            self._pyramid = Pyramid(path, [_stored_level(page, pages[0], file) for page in pages])
            self.metadata = tiff_metadata(self._tiff, series)._replace(focal_plane=plane, focal_planes=len(stacks[0]))
        self.levels, self._profile = self._pyramid.levels, pages[0].keyframe.iccprofile

    def read(self, level: int, box: Box) -> Pixels:
        return self._pyramid.read(level, box)

    def icc_profile(self) -> bytes | None:
        return bytes(self._profile) if self._profile else None

    def close(self) -> None:
        self._tiff.close()


def _require_whole(tiff: tifffile.TiffFile) -> None:
    """Refuse a truncated file. tifffile itself stops quietly at a directory that lies past the end."""
    if not len(tiff.pages):
        raise SlideError(TRUNCATED)
    link = os.pread(tiff.filehandle.fileno(), tiff.tiff.offsetsize, tiff.pages.next_page_offset or 0)
    if len(link) < tiff.tiff.offsetsize or struct.unpack(tiff.tiff.offsetformat, link)[0] >= tiff.filehandle.size:
        raise SlideError(TRUNCATED)


def _main_series(tiff: tifffile.TiffFile) -> int:
    """Find the largest image that is no label or overview, and refuse a file with a second scan."""
    areas = {
        index: series.keyframe.imagewidth * series.keyframe.imagelength
        for index, series in enumerate(tiff.series)
        if not ASSOCIATED.match(series.name or "") and not ASSOCIATED.match(series.keyframe.description.strip())
    }
    if not areas:
        raise SlideError("It holds only a label or an overview; give the scan itself.")
    main = max(areas, key=areas.__getitem__)
    if tiff.is_ome and (scans := sum(area > 0.3 * areas[main] for area in areas.values())) > 1:
        raise SlideError(f"It holds {scans} scans; export each to a file of its own.")
    return main


def _plane_stacks(tiff: tifffile.TiffFile, series: int) -> list[list[Any]]:
    """Return the pages of each level, with the finest level first."""
    if not tiff.is_svs:
        return [list(level.pages) for level in tiff.series[series].levels]
    tiled = [page for page in (each.aspage() for each in tiff.pages) if page.is_tiled]
    shapes = sorted({page.shape for page in tiled}, reverse=True)
    return [[page for page in tiled if page.shape == shape] for shape in shapes] or [[tiff.pages.first]]


def _stored_level(page: Any, finest: Any, file: int) -> StoredLevel:
    layout, offsets, sizes = page.keyframe, page.dataoffsets, page.databytecounts
    reducing = _reducing_decoder(page)
    is_colour = layout.photometric == PHOTOMETRIC.RGB or (layout.photometric == PHOTOMETRIC.YCBCR and reducing)
    if not is_colour or layout.dtype != np.uint8 or layout.samplesperpixel not in (3, 4) or layout.imagedepth > 1:
        raise SlideError(NOT_BRIGHTFIELD)
    if max(map(sum, zip(offsets, sizes, strict=True))) > os.fstat(file).st_size:
        raise SlideError(TRUNCATED)
    if len(offsets) != math.prod(layout.chunked):
        raise SlideError("Its stated size does not match the pixels that it holds; export it again.")
    if layout.is_final and not layout.is_tiled and layout.planarconfig == PLANARCONFIG.CONTIG:
        return _raw_level(layout, offsets[0], file)
    width, height, decode_segment = layout.imagewidth, layout.imagelength, layout.decode
    tile_width, tile_height = (layout.tilewidth, layout.tilelength) if layout.is_tiled else (width, layout.rowsperstrip)
    columns = -(-width // tile_width)
    per_sample = columns * -(-height // tile_height)

    def decode(column: int, row: int, reduction: int) -> Pixels | None:
        indices = range(row * columns + column, len(offsets), per_sample)  # Several where colours are stored apart.
        if not sizes[indices[0]]:
            _require_unscanned(finest, layout, column, row)
            return None
        parts = [os.pread(file, sizes[index], offsets[index]) for index in indices]
        if reducing:
            return reducing(parts[0], reduction)
        planes = [decode_segment(*part, jpegtables=page.jpegtables)[0][0] for part in zip(parts, indices, strict=True)]
        return _opaque(np.concatenate(planes, axis=2), layout)

    return StoredLevel(width, height, tile_width, tile_height, reducing is not None, decode)


def _require_unscanned(finest: Any, layout: Any, column: int, row: int) -> None:
    """Some Aperio slides lack a tile of a coarse level over tissue, which must not pass for glass."""
    base = finest.keyframe
    if not (base.is_tiled and layout.is_tiled):
        return
    ratio, columns = base.imagewidth / layout.imagewidth, -(-base.imagewidth // base.tilewidth)
    left, right = (
        min(round(edge * layout.tilewidth * ratio / base.tilewidth), columns) for edge in (column, column + 1)
    )
    top, bottom = (round(edge * layout.tilelength * ratio / base.tilelength) for edge in (row, row + 1))
    if any(any(finest.databytecounts[y * columns + left : y * columns + right]) for y in range(top, bottom)):
        raise DamageError("A stored tile is missing; export the slide again.")


def _reducing_decoder(page: Any) -> Decoder | None:
    layout = page.keyframe
    if layout.planarconfig != PLANARCONFIG.CONTIG or layout.samplesperpixel != 3:
        return None
    is_rgb = layout.photometric == PHOTOMETRIC.RGB
    if layout.compression == COMPRESSION.JPEG:
        return partial(decode_jpeg, is_rgb=is_rgb, tables=page.jpegtables)
    if layout.compression in JPEG2000:  # Aperio states RGB for either kind.
        return partial(decode_jpeg2000, is_ycbcr=not is_rgb or layout.compression == COMPRESSION.APERIO_JP2000_YCBC)
    return None


def _raw_level(layout: Any, offset: int, file: int) -> StoredLevel:
    """Uncompressed rows can be read in any number, however large the file's own strips are."""
    height, width, samples = layout.shape

    def decode(column: int, row: int, reduction: int) -> Pixels:
        size = min(RAW_ROWS, height - row * RAW_ROWS) * width * samples
        data = os.pread(file, size, offset + row * RAW_ROWS * width * samples)
        return _opaque(np.frombuffer(data, np.uint8).reshape(-1, width, samples), layout)

    return StoredLevel(width, height, width, RAW_ROWS, False, decode)


def _opaque(pixels: Pixels, layout: Any) -> Pixels:
    return on_white(Image.fromarray(pixels)) if any(layout.extrasamples) else pixels[..., :3]
