"""DICOM whole-slide images, from files or from a PACS. Labels and overviews are never opened."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from siteblind.errors import SlideError
from siteblind.slides.dicom import headers as dicom_headers
from siteblind.slides.dicom.file_frames import FileFrames
from siteblind.slides.dicom.frame_table import Frames
from siteblind.slides.dicom.location import WebSeries
from siteblind.slides.dicom.pyramid import stored_levels
from siteblind.slides.dicom.stains import stated_stain
from siteblind.slides.dicom.web_frames import web_frames
from siteblind.slides.source import NOT_BRIGHTFIELD, Box, Metadata, decoding
from siteblind.slides.stored_tiles import Pyramid
from siteblind.types import Pixels


class _DicomSource:
    def __init__(self, base: Any, instances: Sequence[Frames], path: Path | None) -> None:
        self._optics = base.OpticalPathSequence[0]
        stored, planes = stored_levels(instances, base)
        self._pyramid, power = Pyramid(path, stored), float(self._optics.get("ObjectiveLensPower") or 0)
        self.levels = self._pyramid.levels
        self.metadata = Metadata(
            dicom_headers.scale_of(base),
            power or None,
            focal_plane=planes // 2,
            focal_planes=planes,
            stain=stated_stain(base),
        )

    def read(self, level: int, box: Box) -> Pixels:
        return self._pyramid.read(level, box)

    def icc_profile(self) -> bytes | None:
        profile: bytes | None = self._optics.get("ICCProfile")
        return profile


class DicomFileSource(_DicomSource):
    def __init__(self, files: Sequence[Path]) -> None:
        with decoding(path := next(iter(files), None)), ExitStack() as opened:
            headers = {file: dicom_headers.read_header(file) for file in files}
            volumes = [file for file, header in headers.items() if dicom_headers.is_volume(header)]
            base = _checked_base([headers[file] for file in volumes])
            super().__init__(base, [FileFrames(opened.enter_context(file.open("rb"))) for file in volumes], path)
            self._opened = opened.pop_all()

    def close(self) -> None:
        self._opened.close()


class DicomWebSource(_DicomSource):
    def __init__(self, series: WebSeries) -> None:
        self._pacs, self._series = series.pacs, series
        with decoding(None):
            base = _checked_base(list(series.headers))
            self._instances = web_frames(series)
            super().__init__(base, self._instances, None)

    def expect(self, level: int, boxes: Iterable[Box]) -> None:
        self._pyramid.expect(level, boxes)

    def icc_profile(self) -> bytes | None:
        if reference := super().icc_profile():
            return self._pacs.bulk_value(reference)
        # Some archives leave every binary value out of the metadata, without a reference to it.
        finest = max(self._series.headers, key=dicom_headers.size_of).SOPInstanceUID
        header = self._pacs.stored_header(self._series.study, self._series.uid, finest)
        profile: bytes | None = header.OpticalPathSequence[0].get("ICCProfile")
        return profile

    def close(self) -> None:
        for instance in self._instances:
            instance.close()
        self._pacs.close()


def _checked_base(headers: list[Any]) -> Any:
    if not headers:
        raise SlideError(dicom_headers.NO_VOLUME)
    if not all(map(dicom_headers.is_complete, dicom_headers.images(headers))):
        raise SlideError(dicom_headers.INCOMPLETE)
    base = max(headers, key=dicom_headers.size_of)
    if base.SamplesPerPixel != 3:
        raise SlideError(NOT_BRIGHTFIELD)
    if base.BitsAllocated != 8:
        raise SlideError(f"It has {base.BitsAllocated} bits for each colour; export it with 8.")
    return base
