"""DICOM whole-slide images through wsidicom, from files or from a PACS."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from wsidicom.file import WsiDicomFileSource

from siteblind.aliases import Pixels
from siteblind.errors import SlideError
from siteblind.slides import dicom_headers
from siteblind.slides.dicom_pyramid import stored_levels
from siteblind.slides.dicom_series import series_files
from siteblind.slides.location import Location, WebSeries
from siteblind.slides.source import NOT_BRIGHTFIELD, TRUNCATED, Box, Metadata, decoding
from siteblind.slides.stored_tiles import Pyramid
from siteblind.slides.web_frames import WebFrames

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
            stored, plane, planes = stored_levels(readers, base.TotalPixelMatrixColumns)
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
        headers = list(filter(dicom_headers.is_volume, series.headers))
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
