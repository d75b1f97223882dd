"""Ventana BIF files whose tiles are joined LEFT or DOWN, as the DP 200 writes them. OpenSlide refuses these.

The stored tiles overlap. As in OpenSlide for the other directions, each scanned area is laid out at the mean overlap.
"""

import math
import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile

from siteblind.errors import SlideError
from siteblind.slides.source import Box, Metadata, Scale, decoding
from siteblind.slides.stored_tiles import Pyramid
from siteblind.slides.tiff.pages import stored_level
from siteblind.types import Floats, Pixels

LEVEL = re.compile(r"level=\d+ mag=([\d.]+)")
MOST_TILES = 10**7


class _Layout(NamedTuple):
    """Each array has the (x, y) of every tile, in level-0 pixels."""

    stored: Floats
    shown: Floats


def leftward_joints(path: Path) -> ElementTree.Element | None:
    """Return the description of how the tiles are joined, if it has a direction that OpenSlide lacks."""
    with decoding(path), tifffile.TiffFile(path) as tiff:
        packets = (page.tags.valueof("XMP") for page, _ in _levels(tiff))
        packet = next(packets, None) or b""
        return _parsed(packet) if re.search(rb'Direction="(LEFT|DOWN)"', packet) else None


class VentanaSource:
    def __init__(self, path: Path, joints: ElementTree.Element) -> None:
        with decoding(path), ExitStack() as files:
            tiff = files.enter_context(tifffile.TiffFile(path))
            base, power = (pages := _levels(tiff))[0]
            stored = [
                replace(stored_level([page], [tiff.filehandle.fileno()]), downsample=power / own) for page, own in pages
            ]
            self._pyramid, self._tile = Pyramid(path, stored), np.array([base.tilewidth, base.tilelength])
            self._layout, self._profile = _layout(joints, self._tile), base.iccprofile
            mpp = float(next(_parsed(tiff.pages.first.tags["XMP"].value).iter("iScan")).get("ScanRes") or 0)
            self._files = files.pop_all()
        self.metadata = Metadata(Scale(mpp, mpp) if mpp else None, power)
        width, height = (self._layout.shown + self._tile).max(axis=0)
        self.levels = [
            level._replace(width=math.ceil(width / level.downsample), height=math.ceil(height / level.downsample))
            for level in self._pyramid.levels
        ]

    def read(self, level: int, box: Box) -> Pixels:
        whole, pixels = self._pyramid.levels[level], np.full((box.height, box.width, 3), 255, np.uint8)
        stored, shown = ((each / whole.downsample).round().astype(int) for each in self._layout)
        size = np.minimum(np.ceil(self._tile / whole.downsample).astype(int), (whole.width, whole.height) - stored)
        starts, ends = np.maximum(shown, box[:2]), np.minimum(shown + size, np.add(box[:2], box[2:]))
        for tile in np.flatnonzero((starts < ends).all(axis=1))[::-1]:
            (x, y), (width, height) = starts[tile] - box[:2], (ends[tile] - starts[tile]).tolist()
            left, top = (stored[tile] + starts[tile] - shown[tile]).tolist()
            pixels[y : y + height, x : x + width] = self._pyramid.read(level, Box(left, top, width, height))
        return pixels

    def icc_profile(self) -> bytes | None:
        return bytes(self._profile) if self._profile else None

    def close(self) -> None:
        self._files.close()


def _levels(tiff: tifffile.TiffFile) -> list[tuple[Any, float]]:
    """List the page and the magnification of each level, the finest first."""
    pages = (page.aspage() for page in tiff.pages)
    return [(page, float(found[1])) for page in pages if (found := LEVEL.search(page.description))]


def _parsed(packet: bytes) -> ElementTree.Element:
    return ElementTree.fromstring(packet.rstrip(b"\0"))


def _layout(joints: ElementTree.Element, tile: Floats) -> _Layout:
    pairs = zip(joints.iterfind("SlideStitchInfo/ImageInfo"), joints.iterfind("AoiOrigin/*"), strict=True)
    areas = [(area, origin) for area, origin in pairs if int(area.attrib["AOIScanned"])]
    step = tile - [_overlap(joints, ("LEFT", "RIGHT"), "OverlapX"), _overlap(joints, ("UP", "DOWN"), "OverlapY")]
    counts = np.array([_numbers(area, "NumCols", "NumRows") for area, _ in areas], int)
    if counts.prod(axis=1, dtype=float).sum() > MOST_TILES or not ((step > 0) & (step < 2 * tile)).all():
        raise SlideError("Its tiles are joined in an impossible way; export it again.")
    corners = np.array([_numbers(area, "Pos-X", "Pos-Y") for area, _ in areas])
    tops = corners[:, 1] + (counts[:, 1] - 1) * step[1] + tile[1]  # The file measures y upward, to an area's bottom.
    corners[:, 1] = tops.max() - tops
    stored, shown = [], []
    for (_, origin), count, corner in zip(areas, counts, corners, strict=True):
        places = np.indices(count[::-1]).reshape(2, -1).T[:, ::-1]
        stored.append(_numbers(origin, "OriginX", "OriginY") + places * tile)
        shown.append(corner + places * step)
    return _Layout(np.vstack(stored), np.vstack(shown))


def _overlap(joints: ElementTree.Element, directions: tuple[str, ...], name: str) -> float:
    """Return the mean of the joints' overlaps, weighted by the scanner's confidence in each."""
    found = (each for each in joints.iter("TileJointInfo") if each.get("Direction") in directions)
    overlaps, weights = np.reshape([_numbers(each, name, "Confidence") for each in found], (-1, 2)).T
    return float(overlaps @ weights / (weights.sum() or 1))


def _numbers(element: ElementTree.Element, *names: str) -> Floats:
    return np.array([float(element.attrib[name]) for name in names])
