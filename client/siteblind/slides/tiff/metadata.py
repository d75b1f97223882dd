"""The scale that a TIFF states: in Aperio's description, in OME-XML, or in its resolution tags."""

import re
from xml.etree import ElementTree

import tifffile

from siteblind.slides.source import Metadata, Scale

UM_PER_OME_UNIT = {"nm": 1e-3, "µm": 1.0, "μm": 1.0, "um": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}
UM_PER_TIFF_UNIT = {2: 25_400.0, 3: 10_000.0, 4: 1000.0, 5: 1.0}
FINEST_PRINT_UM = 21.0
"""This is 1,200 dpi. A coarser resolution tag describes a screen or a printer, not the tissue."""


def tiff_metadata(tiff: tifffile.TiffFile, series: int) -> Metadata:
    page = tiff.series[series].keyframe
    if tiff.is_svs:
        mpp, power = (_aperio_number(page.description, key) for key in ("MPP", "AppMag"))
        return Metadata(Scale(mpp, mpp) if mpp else _tagged_scale(page), power)
    if tiff.ome_metadata:
        return _ome_metadata(ElementTree.fromstring(tiff.ome_metadata), series)
    if (tiff.imagej_metadata or {}).get("unit") in ("micron", "um", "µm", "\\u00B5m"):
        return Metadata(_per_unit(page, 1.0))
    return Metadata(_tagged_scale(page))


def _aperio_number(description: str, key: str) -> float | None:
    found = re.search(rf"\|\s*{key}\s*=\s*(\d*[.,]?\d+(?:[eE][-+]?\d+)?)", description)
    return float(found[1].replace(",", ".")) if found else None


def _ome_metadata(ome: ElementTree.Element, series: int) -> Metadata:
    pixels = ome.findall("{*}Image/{*}Pixels")[series]
    x, y = (
        float(pixels.get(f"PhysicalSize{axis}", 0))
        * UM_PER_OME_UNIT.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
        for axis in "XY"
    )
    powers = {objective.get("NominalMagnification", 0) for objective in ome.findall("{*}Instrument/{*}Objective")}
    return Metadata(Scale(x, y) if x and y else None, float(powers.pop()) or None if len(powers) == 1 else None)


def _tagged_scale(page: tifffile.TiffPage) -> Scale | None:
    scale = _per_unit(page, UM_PER_TIFF_UNIT.get(page.resolutionunit, 0))
    return scale if scale and max(scale) < FINEST_PRINT_UM else None


def _per_unit(page: tifffile.TiffPage, unit_um: float) -> Scale | None:
    x, y = page.resolution
    return Scale(unit_um / x, unit_um / y) if unit_um and x and y and "XResolution" in page.tags else None
