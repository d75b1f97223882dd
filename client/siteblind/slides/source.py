"""What each file format provides."""

from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

from siteblind.aliases import Pixels


class Level(NamedTuple):
    width: int
    height: int
    downsample: float


class Scale(NamedTuple):
    """Micrometres per level-0 pixel."""

    x: float
    y: float


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class SlideSource(Protocol):
    levels: list[Level]
    """Finest first."""
    scale: Scale | None
    """As the file states it, unchecked."""
    scan_origin: tuple[int, int]
    """The top-left corner of the scanned area, in level-0 pixels."""

    def read(self, level: int, box: Box) -> Pixels:
        """Read `box`, given in that level's pixels. Safe to call from several threads."""

    def close(self) -> None: ...


def on_white(image: Image.Image) -> Pixels:
    """RGB pixels, with transparent (unscanned) areas as glass and not as black."""
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        if image.getchannel("A").getextrema() != (255, 255):
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return np.asarray(image.convert("RGB"))
