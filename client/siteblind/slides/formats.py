"""Which reader takes which file."""

import os
import stat
from pathlib import Path

import openslide

from siteblind.errors import SlideError
from siteblind.slides.dicom.location import Location, WebSeries
from siteblind.slides.dicom.series import is_dicom, series_files
from siteblind.slides.discovery import UNSUPPORTED_SUFFIXES
from siteblind.slides.image_source import ImageSource
from siteblind.slides.openslide_source import OpenSlideSource
from siteblind.slides.source import SlideSource, decoding, require_scene
from siteblind.slides.tiff.source import TiffSource
from siteblind.slides.tiff.ventana import VentanaSource, leftward_joints

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
INDEX_SUFFIXES = (".mrxs", ".vms", ".vmu")


def open_source(path: Location, scene: int | None = None) -> SlideSource:
    if not isinstance(path, Path):
        return _open_dicom(path)
    _require_readable(path)
    if (suffix := path.suffix.lower()) in UNSUPPORTED_SUFFIXES:  # A .vsi would open, as the TIFF of its overview.
        raise SlideError(f"Its format ({suffix}) is not supported; convert it to OME-TIFF or DICOM.")
    is_tiff, vendor = False, None
    if not (is_series := path.is_dir() or is_dicom(path)):
        with decoding(path), path.open("rb") as file:
            is_tiff = file.read(4) in TIFF_SIGNATURES
        vendor = openslide.OpenSlide.detect_format(path)
    if suffix in INDEX_SUFFIXES and not (vendor or is_series):  # A .mrxs would open, as the JPEG of its preview.
        raise SlideError("It is only an index and a preview; copy the folder or files of its data beside it.")
    # OpenSlide reads Aperio too, but only at full scale, which takes several times as long.
    if is_tiff and vendor in (None, "generic-tiff", "aperio"):
        return TiffSource(path, scene)
    require_scene(scene, 1)
    if is_series:
        return _open_dicom(path)
    if vendor == "ventana" and (joints := leftward_joints(path)) is not None:
        return VentanaSource(path, joints)
    return OpenSlideSource(path, is_tiff) if vendor else ImageSource(path)


def _require_readable(path: Path) -> None:
    try:
        mode = path.stat().st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            raise SlideError("It is a pipe or a device, not a file; give the slide itself.")
        os.close(os.open(path, os.O_RDONLY))
    except (PermissionError, FileNotFoundError) as error:
        raise SlideError(f"It cannot be opened ({error.strerror}); check its permissions, and any link.") from error
    except OSError:
        with decoding(path):
            raise


def _open_dicom(series: Location) -> SlideSource:
    from siteblind.slides.dicom import source as dicom_source

    if isinstance(series, WebSeries):
        return dicom_source.DicomWebSource(series)
    return dicom_source.DicomFileSource(series_files(series) if isinstance(series, Path) else series.files)
