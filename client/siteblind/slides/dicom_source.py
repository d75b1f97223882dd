"""DICOM whole-slide images through wsidicom."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.filereader import read_partial
from pydicom.uid import JPEGBaseline8Bit
from wsidicom import WsiDicom
from wsidicom.config import Settings
from wsidicom.geometry import Point
from wsidicom.instance.tile_index.full_tile_index import FullTileIndex

from siteblind.aliases import Pixels
from siteblind.errors import SlideError
from siteblind.slides.dicom_series import series_files
from siteblind.slides.source import NOT_BRIGHTFIELD, TRUNCATED, Box, Metadata, Scale, decoding
from siteblind.slides.stored_tiles import Pyramid, StoredLevel, decode_jpeg

PER_FRAME_GROUPS = 0x52009230
UNCACHED = Settings(decoded_frame_cache_size=0, encoded_frame_cache_size=0)

logging.getLogger("wsidicom").setLevel(logging.CRITICAL)  # It logs paths, and we check for what it passes over.


class DicomSource:
    def __init__(self, path: Path) -> None:
        files = series_files(path)
        with decoding(files[0]):
            headers = {file: header for file in files if "VOLUME" in (header := _header(file)).get("ImageType", ())}
            if not headers:
                raise SlideError("The series has no image of type VOLUME, only labels or overviews; export it again.")
            base = max(headers.values(), key=lambda header: header.TotalPixelMatrixColumns)
            _require_complete(list(headers.values()))
            self._optics = base.OpticalPathSequence[0]
            self._slide = WsiDicom.open(list(headers), settings=UNCACHED)  # Label and overview images are never opened.
            self._pyramid, plane, planes = self._open_pyramid(files[0], base)
            y, x = base.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].get("PixelSpacing") or (0, 0)
            scale, power = Scale(1000 * float(x), 1000 * float(y)), float(self._optics.get("ObjectiveLensPower") or 0)
        self.levels = self._pyramid.levels
        self.metadata = Metadata(scale if all(scale) else None, power or None, focal_plane=plane, focal_planes=planes)

    def read(self, level: int, box: Box) -> Pixels:
        return self._pyramid.read(level, box)

    def icc_profile(self) -> bytes | None:
        profile: bytes | None = self._optics.get("ICCProfile")
        return profile

    def close(self) -> None:
        self._slide.close()

    def _open_pyramid(self, path: Path, base: Any) -> tuple[Pyramid, int, int]:
        if base.SamplesPerPixel != 3 or base.BitsStored != 8:
            raise SlideError(NOT_BRIGHTFIELD)
        pyramids = list(self._slide.pyramids)
        if len({str(pyramid.base_level.size) for pyramid in pyramids}) > 1:
            raise SlideError(f"The series holds {len(pyramids)} scans; put each in a folder of its own.")
        levels = list(pyramids[0].levels)
        if levels[0].size.width != base.TotalPixelMatrixColumns:
            raise SlideError("Its finest level is damaged or in an unsupported encoding; export it again.")
        planes = sorted(levels[0].focal_planes)
        z, light = planes[len(planes) // 2], levels[0].default_instance.default_path
        stored = [
            _stored_level(level.get_instance(z, light).image_data, z, light)
            for level in levels
            if z in level.focal_planes
        ]
        return Pyramid(path, stored), len(planes) // 2, len(planes)


def _header(path: Path) -> Any:
    with path.open("rb") as file:
        return read_partial(file, stop_when=lambda tag, *_: tag >= PER_FRAME_GROUPS)


def _require_complete(headers: list[Any]) -> None:
    """The frames of a missing part would pass for unscanned glass."""
    concatenations: dict[str, dict[int, Any]] = defaultdict(dict)
    for header in headers:
        concatenations[header.get("ConcatenationUID") or header.SOPInstanceUID][
            header.get("InConcatenationNumber", 1)
        ] = header
    for parts in concatenations.values():
        first = next(iter(parts.values()))
        tiles = -(-first.TotalPixelMatrixColumns // first.Columns) * -(-first.TotalPixelMatrixRows // first.Rows)
        frames = sum(int(part.get("NumberOfFrames", 1)) for part in parts.values())
        is_short = first.get("DimensionOrganizationType") == "TILED_FULL" and frames < tiles * first.get(
            "TotalPixelMatrixFocalPlanes", 1
        )
        if is_short or len(parts) != max(*parts, first.get("InConcatenationTotalNumber") or 0):
            raise SlideError("Some of its frames are missing, as when a file was left out; copy the whole series.")


def _stored_level(frames: Any, z: float, light: str) -> StoredLevel:
    is_jpeg, is_rgb = frames.transfer_syntax == JPEGBaseline8Bit, frames.photometric_interpretation == "RGB"
    try:
        last = frames.get_encoded_tile(Point(frames.tiled_size.width - 1, frames.tiled_size.height - 1), z, light)
    except Exception as error:
        raise SlideError(TRUNCATED) from error
    if not frames.transfer_syntax.is_encapsulated and len(last) < 3 * frames.tile_size.area:
        raise SlideError(TRUNCATED)

    is_sparse = not isinstance(frames.tiles, FullTileIndex)

    def decode(column: int, row: int, reduction: int) -> Pixels | None:
        tile = Point(column, row)
        if is_sparse and frames.tiles.get_frame_index(tile, z, light) < 0:
            return None
        if is_jpeg:
            return decode_jpeg(frames.get_encoded_tile(tile, z, light), is_rgb, reduction)
        return np.asarray(frames.get_decoded_tile(tile, z, light, cache=False))

    size, tile_size = frames.image_size, frames.tile_size
    return StoredLevel(size.width, size.height, tile_size.width, tile_size.height, is_jpeg, decode)
