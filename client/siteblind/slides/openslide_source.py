"""Scanner formats that OpenSlide reads."""

import threading
from contextlib import suppress
from pathlib import Path

import openslide

from siteblind.slides.source import Box, DamageError, Level, Metadata, Scale, decoding, on_white
from siteblind.slides.tiff.checksums import Checksums
from siteblind.types import Pixels

CACHE_BYTES = 192 * 2**20


class OpenSlideSource:
    def __init__(self, path: Path, is_tiff: bool = False) -> None:
        self._path, self._threads, self._cache = path, threading.local(), openslide.OpenSlideCache(CACHE_BYTES)
        with decoding(path):
            slide = self._handle()
            stated = slide.properties
            x, y, power = (float(stated.get(f"openslide.{key}", 0)) for key in ("mpp-x", "mpp-y", "objective-power"))
            whole = Box(0, 0, *slide.dimensions)._asdict()
            bounds = Box(*(int(stated.get(f"openslide.bounds-{key}", value)) for key, value in whole.items()))
        self._checksums = None
        with suppress(Exception):  # tifffile cannot parse all that OpenSlide can.
            self._checksums = Checksums(path, slide.level_dimensions) if is_tiff else None
        self.levels = [
            Level(max(1, int(bounds.width / downsample)), max(1, int(bounds.height / downsample)), downsample, index)
            for index, downsample in enumerate(slide.level_downsamples)
        ]
        self.metadata = Metadata(Scale(x, y) if x and y else None, power or None, (bounds.x, bounds.y))

    def read(self, level: int, box: Box) -> Pixels:
        downsample, (left, top) = self.levels[level].downsample, self.metadata.scan_origin
        corner = (left + round(box.x * downsample), top + round(box.y * downsample))
        try:
            with decoding(self._path, DamageError):
                if self._checksums:
                    self._checksums.verify(
                        level, box._replace(x=int(corner[0] / downsample), y=int(corner[1] / downsample))
                    )
                return on_white(self._handle().read_region(corner, level, (box.width, box.height)))
        except DamageError:
            self._threads.slide = None
            raise

    def icc_profile(self) -> bytes | None:
        profile = self._handle().color_profile
        return profile.tobytes() if profile else None

    def close(self) -> None:
        self._threads = threading.local()  # Each handle closes as it is dropped.

    def _handle(self) -> openslide.OpenSlide:
        """Return this thread's handle. An error spoils a handle for good, and must not fail another thread's tile."""
        if getattr(self._threads, "slide", None) is None:
            self._threads.slide = openslide.OpenSlide(self._path)
            self._threads.slide.set_cache(self._cache)
        slide: openslide.OpenSlide = self._threads.slide
        return slide
