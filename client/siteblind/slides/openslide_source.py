"""Whole-slide formats that OpenSlide reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import openslide

from siteblind.aliases import Pixels
from siteblind.errors import SlideError
from siteblind.slides.source import Box, Level, Scale, on_white


class OpenSlideSource:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._explaining_errors():
            self._slide = openslide.OpenSlide(path)
        self.levels = [
            Level(width, height, downsample)
            for (width, height), downsample in zip(
                self._slide.level_dimensions, self._slide.level_downsamples, strict=True
            )
        ]
        stated = self._slide.properties
        x, y = stated.get(openslide.PROPERTY_NAME_MPP_X), stated.get(openslide.PROPERTY_NAME_MPP_Y)
        self.scale = Scale(float(x), float(y)) if x and y else None
        self.scan_origin = (
            int(stated.get(openslide.PROPERTY_NAME_BOUNDS_X, 0)),
            int(stated.get(openslide.PROPERTY_NAME_BOUNDS_Y, 0)),
        )

    @staticmethod
    def recognises(path: Path) -> bool:
        return openslide.OpenSlide.detect_format(path) is not None

    def read(self, level: int, box: Box) -> Pixels:
        downsample = self.levels[level].downsample
        corner = (round(box.x * downsample), round(box.y * downsample))
        with self._explaining_errors():
            return on_white(self._slide.read_region(corner, level, (box.width, box.height)))

    def close(self) -> None:
        self._slide.close()

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except openslide.OpenSlideError as error:
            # The message is stored in results, and folder names can hold patient identifiers.
            cause = str(error).replace(str(self._path), "the file")
            raise SlideError(f"OpenSlide cannot read it ({cause}); copy it again, or export it as SVS.") from error
