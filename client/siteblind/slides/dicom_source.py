"""DICOM whole-slide images through wsidicom, from files or from a PACS."""

import logging
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.uid import JPEGBaseline8Bit
from wsidicom.cache import DecodedFrameCache, EncodedFrameCache
from wsidicom.file import WsiDicomFileSource
from wsidicom.file.wsidicom_file_image_data import WsiDicomFileImageData
from wsidicom.geometry import Point
from wsidicom.instance import WsiInstance
from wsidicom.series import Pyramids

from siteblind.aliases import Pixels
from siteblind.errors import SlideError
from siteblind.slides import dicom_headers
from siteblind.slides.dicom_series import series_files
from siteblind.slides.location import Location, WebSeries
from siteblind.slides.source import NOT_BRIGHTFIELD, TRUNCATED, Box, Metadata, decoding
from siteblind.slides.stored_tiles import Pyramid, StoredLevel, decode_jpeg
from siteblind.slides.web_frames import WebFrames, web_headers

logging.getLogger("wsidicom").setLevel(logging.CRITICAL)  # It logs paths, and we check for what it passes over.


class DicomSource:
    """Label and overview images are never opened."""

    def __init__(self, series: Location) -> None:
        self._opened, self._web = ExitStack(), series.pacs if isinstance(series, WebSeries) else None
        files = (
            [] if isinstance(series, WebSeries) else series_files(series) if isinstance(series, Path) else series.files
        )
        path = files[0] if files else None
        with decoding(path):
            base, readers = self._open_web(series) if isinstance(series, WebSeries) else self._open_files(files)
            self._optics = base.OpticalPathSequence[0]
            stored, plane, planes = _stored_levels(readers, base)
            self._pyramid, power = Pyramid(path, stored), float(self._optics.get("ObjectiveLensPower") or 0)
        self.levels = self._pyramid.levels
        self.metadata = Metadata(dicom_headers.scale_of(base), power or None, focal_plane=plane, focal_planes=planes)

    def read(self, level: int, box: Box) -> Pixels:
        return self._pyramid.read(level, box)

    def expect(self, level: int, boxes: Iterable[Box]) -> None:
        if self._web:
            self._pyramid.expect(level, boxes)

    def icc_profile(self) -> bytes | None:
        profile: bytes | None = self._optics.get("ICCProfile")
        return self._web.bulk_value(profile) if self._web and profile else profile

    def close(self) -> None:
        self._opened.close()

    def _open_files(self, files: Sequence[Path]) -> tuple[Any, list[Any]]:
        headers = {file: header for file in files if dicom_headers.is_volume(header := dicom_headers.read_header(file))}
        base = _checked_base(list(headers.values()))
        readers = self._opened.enter_context(WsiDicomFileSource.open(list(headers))).readers
        for reader in readers:
            _require_last_frame(reader)
        return base, readers

    def _open_web(self, series: WebSeries) -> tuple[Any, list[Any]]:
        self._opened.callback(series.pacs.close)
        headers = web_headers(series)
        return _checked_base(headers), [WebFrames(series, header) for header in headers]


def _checked_base(headers: list[Any]) -> Any:
    if not headers:
        raise SlideError(dicom_headers.NO_VOLUME)
    if not all(map(dicom_headers.is_complete, dicom_headers.images(headers))):
        raise SlideError(dicom_headers.INCOMPLETE)
    base = max(headers, key=lambda header: header.TotalPixelMatrixColumns)
    if base.SamplesPerPixel != 3 or base.BitsStored != 8:
        raise SlideError(NOT_BRIGHTFIELD)
    return base


def _require_last_frame(reader: Any) -> None:
    try:
        last = reader.read_frame(reader.frame_offset + reader.frame_count - 1)
    except Exception as error:
        raise SlideError(TRUNCATED) from error
    if not reader.transfer_syntax.is_encapsulated and len(last) < 3 * reader.dataset.tile_size.area:
        raise SlideError(TRUNCATED)


def _stored_levels(readers: list[Any], base: Any) -> tuple[list[StoredLevel], int, int]:
    """The levels of the middle focal plane, its index, and the number of planes."""
    parts: dict[str, list[Any]] = defaultdict(list)
    slide = max(readers, key=lambda reader: reader.dataset.image_size.width).dataset.uids.slide
    for reader in sorted(readers, key=lambda reader: reader.frame_offset):
        if reader.dataset.matches_series(slide, None):
            parts[reader.dataset.uids.identifier].append(reader)
    unused = (DecodedFrameCache(0), EncodedFrameCache(0))
    instances = [
        WsiInstance([part.dataset for part in own], WsiDicomFileImageData(own, *unused)) for own in parts.values()
    ]
    pyramids = list(Pyramids.open(instances, []))
    if len({str(pyramid.base_level.size) for pyramid in pyramids}) > 1:
        raise SlideError(f"The series holds {len(pyramids)} scans; put each in a folder of its own.")
    levels = list(pyramids[0].levels)
    if levels[0].size.width != base.TotalPixelMatrixColumns:
        raise SlideError("Its finest level is damaged or in an unsupported encoding; export it again.")
    planes = sorted(levels[0].focal_planes)
    z, light = planes[len(planes) // 2], levels[0].default_instance.default_path
    chosen = [level.get_instance(z, light) for level in levels if z in level.focal_planes]
    stored = [_stored_level(each.image_data, parts[each.identifier], z, light) for each in chosen]
    return stored, len(planes) // 2, len(planes)


def _stored_level(image: Any, parts: list[Any], z: float, light: str) -> StoredLevel:
    """Frames come straight from their readers: wsidicom's checks on the way cost a fifth of the decoding."""
    is_jpeg, is_rgb = image.transfer_syntax == JPEGBaseline8Bit, image.photometric_interpretation == "RGB"
    offsets, index_of = [part.frame_offset for part in parts], image.tiles.get_frame_index

    def decode(column: int, row: int, reduction: int) -> Pixels | None:
        if (index := index_of(Point(column, row), z, light)) < 0:
            return None
        frame = parts[bisect_right(offsets, index) - 1].read_frame(index)
        return decode_jpeg(frame, is_rgb, reduction) if is_jpeg else np.asarray(image.decoder.decode(frame))

    def expect(tiles: Iterable[tuple[int, int]]) -> None:
        indices = [index_of(Point(*tile), z, light) for tile in tiles]
        for part in parts:
            part.expect(indices)

    size, tile_size = image.image_size, image.tile_size
    return StoredLevel(size.width, size.height, tile_size.width, tile_size.height, is_jpeg, decode, expect)
