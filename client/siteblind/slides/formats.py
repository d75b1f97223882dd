"""Which reader takes which file."""

from pathlib import Path

import openslide

from siteblind.slides.dicom.location import Location, WebSeries
from siteblind.slides.dicom.series import is_dicom, series_files
from siteblind.slides.image_source import ImageSource
from siteblind.slides.openslide_source import OpenSlideSource
from siteblind.slides.source import SlideSource, decoding
from siteblind.slides.tiff.source import TiffSource

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def open_source(path: Location) -> SlideSource:
    if not isinstance(path, Path) or path.is_dir() or is_dicom(path):
        return _open_dicom(path)
    with decoding(path), path.open("rb") as file:
        is_tiff = file.read(4) in TIFF_SIGNATURES
    vendor = openslide.OpenSlide.detect_format(path)
    # OpenSlide reads Aperio too, but only at full scale, which takes several times as long.
    if is_tiff and vendor in (None, "generic-tiff", "aperio"):
        return TiffSource(path)
    return OpenSlideSource(path) if vendor else ImageSource(path)


def _open_dicom(series: Location) -> SlideSource:
    from siteblind.slides.dicom import source as dicom_source

    if isinstance(series, WebSeries):
        return dicom_source.DicomWebSource(series)
    return dicom_source.DicomFileSource(series_files(series) if isinstance(series, Path) else series.files)
