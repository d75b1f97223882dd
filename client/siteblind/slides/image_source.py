"""A plain picture as a small slide."""

from pathlib import Path

from PIL import Image, UnidentifiedImageError

from siteblind.errors import SlideError
from siteblind.slides.source import NOT_BRIGHTFIELD, Box, Level, Metadata, decoding, on_white
from siteblind.types import Pixels

FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "JPEG2000")
COLOUR_MODES = ("RGB", "RGBA", "RGBX", "P", "PA", "YCbCr", "CMYK")


class ImageSource:
    def __init__(self, path: Path) -> None:
        with decoding(path), open_picture(path) as image:
            if image.mode not in COLOUR_MODES:
                raise SlideError(NOT_BRIGHTFIELD)
            self.pixels = on_white(image)
            self._profile: bytes | None = image.info.get("icc_profile")
        self.levels = [Level(image.width, image.height, 1.0)]
        self.metadata = Metadata()  # A picture's dpi describes a screen or a printer, not the tissue.

    def read(self, level: int, box: Box) -> Pixels:
        return self.pixels[box.y : box.y + box.height, box.x : box.x + box.width]

    def icc_profile(self) -> bytes | None:
        return self._profile

    def close(self) -> None:
        """Nothing is held open."""


def open_picture(path: Path) -> Image.Image:
    try:
        return Image.open(path, formats=FORMATS)
    except UnidentifiedImageError as error:
        raise SlideError("It is not a slide or picture in a known format; check that the file is whole.") from error
    except Image.DecompressionBombError as error:
        raise SlideError("It is too large for a plain picture; save it as a tiled, pyramidal TIFF.") from error
