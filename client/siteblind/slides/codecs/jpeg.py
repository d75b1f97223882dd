"""Decodes a JPEG tile at a reduced scale."""

import numpy as np
import simplejpeg

from siteblind.slides.stored_tiles import require_sane_size
from siteblind.types import Pixels

ADOBE_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def decode_jpeg(data: bytes, reduction: int, is_rgb: bool, tables: bytes | None = None) -> Pixels:
    """Decode a tile, and fail on damage that libjpeg would fill in. `is_rgb` is what the container says."""
    if tables:
        data = tables[:-2] + data[2:]
    height, width, _, subsampling = simplejpeg.decode_jpeg_header(data)
    require_sane_size(width, height)
    # Scanners leave RGB streams unmarked. Subsampled chroma or a JFIF marker means YCbCr, whatever the container says.
    if is_rgb and subsampling == "444":
        data = data[:2] + ADOBE_RGB_MARKER + data[2:]
    size = {"min_width": -(-width // reduction), "min_height": -(-height // reduction)} if reduction > 1 else {}
    return np.asarray(simplejpeg.decode_jpeg(data, fastupsample=False, fastdct=False, strict=True, **size))
