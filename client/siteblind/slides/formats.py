"""Which reader takes which file."""

from pathlib import Path

import openslide

from siteblind.slides.dicom_series import is_dicom
from siteblind.slides.image_source import ImageSource
from siteblind.slides.location import Location
from siteblind.slides.openslide_source import OpenSlideSource
from siteblind.slides.source import SlideSource, decoding
from siteblind.slides.tiff_source import TiffSource

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def open_source(path: Location) -> SlideSource:
    if not isinstance(path, Path) or path.is_dir() or is_dicom(path):
        from siteblind.slides.dicom_source import DicomSource  # Slow to import, and most slides are not DICOM.

        return DicomSource(path)
    with decoding(path), path.open("rb") as file:
        is_tiff = file.read(4) in TIFF_SIGNATURES
    vendor = openslide.OpenSlide.detect_format(path)
    # OpenSlide reads Aperio too, but only at full scale, which takes several times as long.
    if is_tiff and vendor in (None, "generic-tiff", "aperio"):
        return TiffSource(path)
    return OpenSlideSource(path) if vendor else ImageSource(path)
