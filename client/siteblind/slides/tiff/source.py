"""TIFF through tifffile: OME-TIFF, tiled and untiled TIFF, and Aperio slides."""

import os
import struct
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np
import tifffile

from siteblind.errors import SlideError
from siteblind.slides.source import TRUNCATED, Box, decoding, require_scene
from siteblind.slides.stored_tiles import Pyramid, StoredLevel
from siteblind.slides.tiff.images import Plane, TiffImage, declared_images
from siteblind.slides.tiff.metadata import is_aperio
from siteblind.slides.tiff.pages import stored_level, stored_tiles
from siteblind.slides.tiff.scenes import find_scenes, scene_levels
from siteblind.types import Pixels


class TiffSource:
    def __init__(self, path: Path, scene: int | None = None) -> None:
        with decoding(path), ExitStack() as files:
            _require_whole(tiff := files.enter_context(tifffile.TiffFile(path)))
            descriptor = cache(lambda name: files.enter_context(Path(name).open("rb")).fileno())

            def opened(plane: Plane) -> StoredLevel:
                return stored_level(plane, [descriptor(page.parent.filehandle.path) for page in plane])

            scenes = find_scenes(declared_images(tiff), tiff.is_ome, opened)
            require_scene(scene, len(scenes))
            image = scenes[(scene or 1) - 1]
            self._pyramid = Pyramid(path, scene_levels(image, is_aperio(tiff), opened))
            self._bounds = _bounds(image, is_generic=not (is_aperio(tiff) or tiff.is_ome))
            self._profile, self._files = image.layout.iccprofile, files.pop_all()
        self.metadata = image.metadata._replace(scan_origin=self._bounds[:2])
        self.levels = [
            level._replace(
                width=min(level.width, max(1, round(self._bounds.width / level.downsample))),
                height=min(level.height, max(1, round(self._bounds.height / level.downsample))),
            )
            for level in self._pyramid.levels
        ]

    def read(self, level: int, box: Box) -> Pixels:
        if self._bounds.x or self._bounds.y:
            whole = self._pyramid.levels[level]
            x = min(box.x + round(self._bounds.x / whole.downsample), whole.width - box.width)
            y = min(box.y + round(self._bounds.y / whole.downsample), whole.height - box.height)
            box = box._replace(x=x, y=y)
        return self._pyramid.read(level, box)

    def icc_profile(self) -> bytes | None:
        return bytes(self._profile) if self._profile else None

    def close(self) -> None:
        self._files.close()


def _require_whole(tiff: tifffile.TiffFile) -> None:
    """Refuse a truncated file. tifffile itself stops quietly at a directory that lies past the end."""
    if not len(tiff.pages):
        raise SlideError(TRUNCATED)
    link = os.pread(tiff.filehandle.fileno(), tiff.tiff.offsetsize, tiff.pages.next_page_offset or 0)
    if len(link) < tiff.tiff.offsetsize or struct.unpack(tiff.tiff.offsetformat, link)[0] >= tiff.filehandle.size:
        raise SlideError(TRUNCATED)


def _bounds(image: TiffImage, is_generic: bool) -> Box:
    """Return the scanned area. For a generic TIFF, OpenSlide and so QuPath take it to end with the stored tiles."""
    layout = image.layout
    if not (is_generic and layout.is_tiled and (present := stored_tiles(image.levels[0][0])).any()):
        return Box(0, 0, layout.imagewidth, layout.imagelength)
    rows, columns = (np.flatnonzero(present.any(axis=axis)).tolist() for axis in (1, 0))
    left, top = columns[0] * layout.tilewidth, rows[0] * layout.tilelength
    right = min((columns[-1] + 1) * layout.tilewidth, layout.imagewidth)
    return Box(left, top, right - left, min((rows[-1] + 1) * layout.tilelength, layout.imagelength) - top)
