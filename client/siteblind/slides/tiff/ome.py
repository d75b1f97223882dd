"""What OME-XML says of an image: its scale, focal planes, channels and files."""

from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from siteblind.slides.source import Metadata, Scale

UM_PER_UNIT = {
    **dict.fromkeys(("µm", "μm", "um", "micron", "microns", "micrometer", "micrometers", "\\u00b5m"), 1.0),
    **{"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6, "in": 25_400.0, "inch": 25_400.0, "å": 1e-4, "pm": 1e-6},
}
"""These are the units of OME and of ImageJ, in lower case."""
PRIMARIES = {"r": 0xFF0000, "g": 0x00FF00, "b": 0x0000FF}


def ome_metadata(ome: Element, image: int) -> Metadata:
    pixels = _pixels(ome, image)
    x, y = (
        float(pixels.get(f"PhysicalSize{axis}", 0))
        * UM_PER_UNIT.get(pixels.get(f"PhysicalSize{axis}Unit", "µm").lower(), 0)
        for axis in "XY"
    )
    powers = {objective.get("NominalMagnification", 0) for objective in ome.findall("{*}Instrument/{*}Objective")}
    return Metadata(Scale(x, y) if x and y else None, float(powers.pop()) or None if len(powers) == 1 else None)


def plane_heights(ome: Element, image: int) -> dict[int, float]:
    """Return the stated height of each focal plane, by its index."""
    planes = _pixels(ome, image).findall("{*}Plane[@PositionZ]")
    return {int(plane.get("TheZ", 0)): float(plane.attrib["PositionZ"]) for plane in planes}


def rgb_order(ome: Element, image: int) -> list[int]:
    """Return the indices of the red, green and blue channels, by their names or colours if those tell."""
    channels = _pixels(ome, image).findall("{*}Channel")
    by_name = [channel.get("Name", "")[:1].lower() for channel in channels]
    by_colour = [int(channel.get("Color", 0)) >> 8 & 0xFFFFFF for channel in channels]
    if sorted(by_name) == sorted(PRIMARIES):
        return [by_name.index(letter) for letter in PRIMARIES]
    if sorted(by_colour) == sorted(PRIMARIES.values()):
        return [by_colour.index(colour) for colour in PRIMARIES.values()]
    return [0, 1, 2]


def companion_files(path: Path) -> list[Path]:
    """Return all the files that share an image with this one. OME can spread planes and channels over several."""
    if ".ome." not in path.name.lower() or not path.is_file():
        return [path]
    import tifffile  # Slow to import, and most slides are not OME.

    try:
        ome = ElementTree.fromstring(tifffile.tiffcomment(path) or "")
    except Exception:  # noqa: BLE001  # A damaged header fails in any way at all, and the reader will say so.
        return [path]
    images = [{each.get("FileName", "") for each in image.iterfind(".//{*}UUID")} for image in ome.findall("{*}Image")]
    names = {name for files in images if path.name in files for name in files if name}
    return [path.parent / name for name in sorted(names)] or [path]


def _pixels(ome: Element, image: int) -> Element:
    return ome.findall("{*}Image/{*}Pixels")[image]
