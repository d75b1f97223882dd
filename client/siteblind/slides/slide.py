"""An open slide whose scale is known and plausible."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from siteblind.errors import ScaleError
from siteblind.slides.dicom.location import Location
from siteblind.slides.formats import open_source
from siteblind.slides.resampling import resample
from siteblind.slides.source import Box, FetchingSource, Scale, SlideSource
from siteblind.types import Pixels

FINEST_MPP, COARSEST_MPP = 0.04, 50.0
FINEST_STATED_MPP = 0.08
"""A 100x scan is at about 0.1. A file that states less has more likely slipped by a factor of ten."""
LARGEST_SIDE_MM = 250
MOST_UNEQUAL_SIDES = 2.5
MPP_TIMES_POWER = (3.5, 17.0)
"""This product is about 10 on most scanners (0.25 µm/px at 40x), and down to 4 on those with a finer camera."""
LEVEL_TOLERANCE = 1.02
"""Scanners round: a level at 0.504 µm/px serves a request for 0.5."""


@dataclass(frozen=True)
class Slide:
    source: SlideSource
    scale: Scale

    @property
    def width(self) -> int:
        return self.source.levels[0].width

    @property
    def height(self) -> int:
        return self.source.levels[0].height

    def level_for(self, downsample: float) -> int:
        """Return the coarsest level that holds at least the detail asked for."""
        levels = enumerate(self.source.levels)
        return max((index for index, level in levels if level.downsample <= downsample * LEVEL_TOLERANCE), default=0)

    def read(self, box: Box, level: int, size: tuple[int, int]) -> Pixels:
        """Read `box`, given in level-0 pixels, from `level` and resample it to `size` (width, height)."""
        return resample(self.source.read(level, self._on_level(box, level)), size)

    def expect(self, boxes: Iterable[Box], level: int) -> None:
        """Announce the boxes that will be read."""
        if isinstance(self.source, FetchingSource):
            self.source.expect(level, (self._on_level(box, level) for box in boxes))

    def _on_level(self, box: Box, level: int) -> Box:
        stored = self.source.levels[level]
        x, y, width, height = (round(value / stored.downsample) for value in box)
        width, height = min(max(width, 1), stored.width), min(max(height, 1), stored.height)
        # Rounding must not push the box past the edge.
        return Box(min(x, stored.width - width), min(y, stored.height - height), width, height)


@contextmanager
def open_slide(path: Location, mpp: float | None = None, scene: int | None = None) -> Iterator[Slide]:
    """Open a slide file or DICOM folder. `mpp` replaces the scale that the file states."""
    with closing(open_source(path, scene)) as source:
        yield Slide(source, _checked_scale(source, mpp))


def is_plausible(mpp: float) -> bool:
    return FINEST_MPP <= mpp <= COARSEST_MPP


def require_agreement(slide: Slide) -> None:
    """Refuse a file whose scale contradicts its objective, since one of the two must be wrong."""
    power, (low, high) = slide.source.metadata.objective_power, MPP_TIMES_POWER
    if power and not low <= slide.scale.x * power <= high:
        raise ScaleError(f"Its scale of {slide.scale.x:.3g} µm/px contradicts its {power:g}x objective")


def _checked_scale(source: SlideSource, mpp: float | None) -> Scale:
    scale = source.metadata.scale if mpp is None else Scale(mpp, mpp)
    if scale is None:
        raise ScaleError("It states no scale")
    is_too_fine = mpp is None and min(scale) < FINEST_STATED_MPP
    if is_too_fine or not all(map(is_plausible, scale)) or max(scale) > MOST_UNEQUAL_SIDES * min(scale):
        raise ScaleError(f"A scale of {scale.x:.4g} µm/px is implausible for a slide")
    side_mm = max(source.levels[0].width * scale.x, source.levels[0].height * scale.y) / 1000
    if side_mm > LARGEST_SIDE_MM:
        raise ScaleError(f"It would be {side_mm:.0f} mm across, over the limit of {LARGEST_SIDE_MM}")
    return scale
