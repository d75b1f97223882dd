"""Presents the frames of one focal plane of a DICOM level as stored tiles."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from itertools import product
from typing import Any

import imagecodecs
import numpy as np
from pydicom.encaps import encapsulate
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import convert_color_space
from pydicom.pixels.utils import as_pixel_options
from pydicom.uid import JPEG2000TransferSyntaxes, JPEGBaseline8Bit, JPEGLSTransferSyntaxes, RLELossless

from siteblind.errors import SlideError
from siteblind.slides.codecs.jpeg import decode_jpeg
from siteblind.slides.codecs.jpeg2000 import decode_jpeg2000
from siteblind.slides.dicom.frame_table import Frames, FrameTable
from siteblind.slides.dicom.headers import size_of
from siteblind.slides.resampling import resample
from siteblind.slides.stored_tiles import Decoder, StoredLevel
from siteblind.types import Pixels

REDUCIBLE = (JPEGBaseline8Bit, *JPEG2000TransferSyntaxes)
CACHED_BYTES = 128 * 2**20


def stored_level(parts: list[Frames], table: FrameTable) -> StoredLevel:
    size, sides = size_of(parts[0].header), {(part.header.Columns, part.header.Rows) for part in parts}
    if len(sides) > 1:
        raise SlideError("The instances of one level have frames of different sizes; export it again.")
    width, height = sides.pop()
    decoders = {(number, part.syntax): _decoder(part) for number, part in enumerate(parts)}
    is_on_grid = not (table["x"] % width).any() and not (table["y"] % height).any()
    over = _frames_over(table, width, height, is_on_grid)

    def frame(part: int, index: int, reduction: int) -> Pixels:
        data = parts[part].read_frame(index)
        if (key := (part, parts[part].syntax)) not in decoders:  # The PACS has stated another than was presumed.
            decoders[key] = _decoder(parts[part])
        return decoders[key](data, reduction)

    def decode(column: int, row: int, reduction: int) -> Pixels | None:
        return frame(*found[0][2:], reduction) if (found := over.get((column, row))) else None

    def compose(column: int, row: int, reduction: int) -> Pixels | None:
        """Frames may lie anywhere and overlap (PS3.3 C.7.6.17.3), so a tile is pieced together from them."""
        canvas = np.full((3 * height, 3 * width, 3), 255, np.uint8)
        for x, y, part, index in over.get((column, row), ()):
            left, top = x - (column - 1) * width, y - (row - 1) * height
            canvas[top : top + height, left : left + width] = cached_frame(part, index, 1)
        return canvas[height:-height, width:-width].copy()

    def expect(tiles: Iterable[tuple[int, int]]) -> None:
        wanted = dict.fromkeys(each[2:] for tile in tiles for each in over.get(tile, ()))
        for number, part in enumerate(parts):
            part.expect(index for own, index in wanted if own == number)

    cached_frame = lru_cache(max(4, CACHED_BYTES // (3 * width * height)))(frame)
    can_reduce = is_on_grid and all(part.syntax in REDUCIBLE for part in parts)
    return StoredLevel(*size, width, height, can_reduce, decode if is_on_grid else compose, expect)


def _frames_over(
    table: FrameTable, width: int, height: int, is_on_grid: bool
) -> dict[tuple[int, int], list[tuple[int, int, int, int]]]:
    """List, by the column and row of a tile, the x, y, instance and index of each frame that touches it."""
    frames = table[["x", "y", "part", "index"]].tolist()
    if is_on_grid:
        return {(frame[0] // width, frame[1] // height): [frame] for frame in frames}
    over = defaultdict(list)
    for frame in frames:
        for tile in product({frame[0] // width, -(-frame[0] // width)}, {frame[1] // height, -(-frame[1] // height)}):
            over[tile].append(frame)
    return over


def _decoder(part: Frames) -> Decoder:
    header, photometric = part.header, part.header.PhotometricInterpretation
    if part.syntax == JPEGBaseline8Bit:
        return partial(decode_jpeg, is_rgb=photometric == "RGB")
    if part.syntax in JPEG2000TransferSyntaxes:
        # Converters tag Aperio's YCbCr as YBR_ICT although the stream has no colour transform to undo it.
        return partial(decode_jpeg2000, is_ycbcr=photometric.startswith("YBR"))
    decode = (
        _plain_decoder(part) if part.syntax == RLELossless or not part.syntax.is_encapsulated else _other_decoder(part)
    )

    def reduced(frame: bytes, reduction: int) -> Pixels:
        pixels = decode(frame)
        return pixels if reduction == 1 else resample(pixels, (header.Columns // reduction, header.Rows // reduction))

    return reduced


def _plain_decoder(part: Frames) -> Callable[[bytes], Pixels]:
    """pydicom undoes YCbCr and planes of one colour each, which only uncompressed and run-length frames can have."""
    options = as_pixel_options(part.header, number_of_frames=1, pixel_keyword="PixelData")
    decoder, is_encapsulated = get_decoder(part.syntax), part.syntax.is_encapsulated
    options.setdefault("planar_configuration", 0)

    def decode(frame: bytes) -> Pixels:
        is_full = len(frame) >= 3 * part.header.Rows * part.header.Columns
        # A PACS that has decompressed a frame gives RGB, whatever the header says of the stored one.
        is_rgb = is_full and options["photometric_interpretation"] in ("YBR_FULL_422", "YBR_ICT", "YBR_RCT")
        stated: dict[str, Any] = options | ({"photometric_interpretation": "RGB"} if is_rgb else {})
        return decoder.as_array(encapsulate([frame]) if is_encapsulated else frame, **stated)[0]

    return decode


def _other_decoder(part: Frames) -> Callable[[bytes], Pixels]:
    from wsidicom.codec import Codec  # Slow to import, and few slides need it.
    from wsidicom.geometry import Size

    header, photometric = part.header, part.header.PhotometricInterpretation
    if part.syntax in JPEGLSTransferSyntaxes and photometric == "YBR_FULL":  # JPEG-LS knows nothing of colours.
        return lambda frame: convert_color_space(imagecodecs.jpegls_decode(frame), photometric, "RGB")
    codec = Codec.create(part.syntax, 3, 8, Size(header.Columns, header.Rows), photometric)
    return lambda frame: np.asarray(codec.decoder.decode(frame))
