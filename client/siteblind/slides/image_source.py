"""A plain picture as a small slide."""

import warnings
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from siteblind.aliases import Pixels
from siteblind.errors import SlideError
from siteblind.slides.source import Box, Level, Scale, on_white

FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
COLOUR_MODES = ("RGB", "RGBA", "RGBX", "P", "PA", "YCbCr", "CMYK")

# Pillow warns of every malformed header that it goes on to refuse, and of pictures that are large but allowed.
warnings.filterwarnings("ignore", module=r"PIL\.(Image|TiffImagePlugin)")


class ImageSource:
    def __init__(self, path: Path) -> None:
        self._pixels = read_image(path)
        height, width, _ = self._pixels.shape
        self.levels = [Level(width, height, 1.0)]
        self.scale: Scale | None = None  # A picture's dpi describes a screen or a printer, not the tissue.
        self.scan_origin = (0, 0)

    def read(self, level: int, box: Box) -> Pixels:
        return self._pixels[box.y : box.y + box.height, box.x : box.x + box.width]

    def close(self) -> None:
        """Nothing is held open."""


def read_image(path: Path) -> Pixels:
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.mode not in COLOUR_MODES:
                raise SlideError("It is not a colour picture; give a brightfield scan in RGB.")
            return on_white(image)
    except UnidentifiedImageError as error:
        raise SlideError("It is not a slide or picture in a known format; check that the file is whole.") from error
    except Image.DecompressionBombError as error:
        raise SlideError("It is too large for a plain picture; save it as a tiled, pyramidal TIFF.") from error
    except (OSError, ValueError, SyntaxError) as error:
        cause = getattr(error, "strerror", None) or error  # `strerror` leaves out the path.
        raise SlideError(f"It cannot be read ({cause}); check that the file is whole and readable.") from error
