"""Decodes a JPEG 2000 tile at a reduced scale.

Where a stream holds its coarse resolutions first, it also is the stream of a smaller picture, with bytes to spare. So
we make its header say that. Marker segments are as in ITU-T T.800, annex A.
"""

import struct
from dataclasses import dataclass

import cv2
import imagecodecs
import numpy as np

from siteblind.slides.resampling import resample
from siteblind.slides.source import DamageError
from siteblind.slides.stored_tiles import require_sane_size
from siteblind.types import Pixels

START = b"\xff\x4f\xff\x51"
COD, SOD = 0xFF52, 0xFF93
UNAFFECTED = {0xFF50, 0xFF51, 0xFF55, 0xFF58, 0xFF5C, 0xFF5D, 0xFF63, 0xFF64, 0xFF90}
"""These are CAP, SIZ, TLM, PLT, QCD, QCC, CRG, COM and SOT. Other markers may change the resolutions."""
EXTENTS, EXTENTS_AT = struct.Struct(">8I"), 8
STYLE = struct.Struct(">HHBBHBB")
STYLE_BYTES = 14
"""A COD segment has this many bytes before its precinct sizes."""
LAYER_FIRST, RESOLUTION_FIRST = 0, (1, 2)


@dataclass(frozen=True)
class _Header:
    width: int
    height: int
    is_subsampled: bool
    has_colour_transform: bool
    skippable: int
    """This many of the finest resolutions can be left out."""
    style_at: int


def decode_jpeg2000(data: bytes, reduction: int, is_ycbcr: bool) -> Pixels:
    """`is_ycbcr` is what the container says. What cannot be left out of the decoding is resampled afterwards."""
    header = _read_header(data) if data.startswith(START) else None  # Or it is wrapped as a JP2 file.
    skipped = min(reduction.bit_length() - 1, header.skippable) if header else 0
    pixels = imagecodecs.jpeg2k_decode(_without_finest(data, header, skipped) if header and skipped else data)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
        raise DamageError("A stored tile is not in 8-bit colour; export the slide again.")
    # imagecodecs has already converted what the stream itself shows to be YCbCr.
    if is_ycbcr and header and not (header.is_subsampled or header.has_colour_transform):
        pixels = cv2.cvtColor(pixels[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB)
    height, width, _ = pixels.shape
    rest = reduction >> skipped
    return resample(pixels, (-(-width // rest), -(-height // rest))) if rest > 1 else pixels


def _read_header(data: bytes) -> _Header:
    width, height, left, top, tile_width, tile_height, *_ = EXTENTS.unpack_from(data, EXTENTS_AT)
    require_sane_size(width - left, height - top)
    at, style_at, is_plain = 2, 0, not (left or top) and tile_width >= width and tile_height >= height
    while (segment := struct.unpack_from(">HH", data, at))[0] != SOD:
        if segment[0] == COD and not style_at:
            style_at = at
        elif segment[0] not in UNAFFECTED:
            is_plain = False
        at += 2 + segment[1]
    _, _, _, order, layers, transform, levels = STYLE.unpack_from(data, style_at)
    is_coarse_first = order in RESOLUTION_FIRST or (order == LAYER_FIRST and layers == 1)
    is_subsampled = data[46] > 1  # The horizontal step of the second component.
    return _Header(
        width, height, is_subsampled, bool(transform), levels if is_plain and is_coarse_first else 0, style_at
    )


def _without_finest(data: bytes, header: _Header, skipped: int) -> bytearray:
    stream, size = bytearray(data), (-(-header.width >> skipped), -(-header.height >> skipped))
    EXTENTS.pack_into(stream, EXTENTS_AT, *size, 0, 0, *size, 0, 0)
    marker, length, *style, levels = STYLE.unpack_from(data, header.style_at)
    end = header.style_at + 2 + length
    spare = skipped if 2 + length > STYLE_BYTES else 0  # A precinct size for each resolution, if there are any.
    STYLE.pack_into(stream, header.style_at, marker, length - spare, *style, levels - skipped)
    del stream[end - spare : end]
    return stream
