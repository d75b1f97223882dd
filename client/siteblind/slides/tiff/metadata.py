"""The scale that a TIFF states outside OME-XML: in Aperio's or ImageJ's description, or in its resolution tags."""

import re
from typing import Any

import tifffile

from siteblind.slides.source import Metadata, Scale
from siteblind.slides.tiff.ome import UM_PER_UNIT

UM_PER_TIFF_UNIT = {2: 25_400.0, 3: 10_000.0, 4: 1000.0, 5: 1.0}
FINEST_PRINT_UM = 21.0
"""This is 1,200 dpi. A coarser resolution tag describes a screen or a printer, not the tissue."""


def is_aperio(tiff: tifffile.TiffFile) -> bool:
    """Tell whether a file has Aperio's layout, which Motic and other makers write under their own names."""
    return tiff.is_svs or (not tiff.is_ome and aperio_number(tiff.pages.first.description, "MPP") is not None)


def tiff_metadata(tiff: tifffile.TiffFile, page: Any) -> Metadata:
    if is_aperio(tiff):
        mpp, power = (aperio_number(tiff.pages.first.description, key) for key in ("MPP", "AppMag"))
        return Metadata(Scale(mpp, mpp) if mpp else _unless_printed(tagged_scale(page)), power)
    imagej_unit = UM_PER_UNIT.get(str((tiff.imagej_metadata or {}).get("unit")).lower())
    return Metadata(_unless_printed(tagged_scale(page, imagej_unit)))


def aperio_number(description: str, key: str) -> float | None:
    found = re.search(rf"\|\s*{key}\s*=\s*([-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)?)", description)
    return float(found[1].replace(",", ".")) if found else None


def tagged_scale(page: Any, unit_um: float | None = None) -> Scale | None:
    """Return what the resolution tags state, in their own unit unless another is given."""
    (x, y), unit_um = page.resolution, unit_um or UM_PER_TIFF_UNIT.get(page.resolutionunit)
    return Scale(unit_um / x, unit_um / y) if unit_um and x and y and "XResolution" in page.tags else None


def _unless_printed(scale: Scale | None) -> Scale | None:
    return scale if scale and max(scale) < FINEST_PRINT_UM else None
