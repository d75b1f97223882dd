"""What each file format provides."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from PIL import Image

from siteblind.errors import DecoderError, SeveralScenesError, SiteblindError, SlideError
from siteblind.types import Pixels

NOT_BRIGHTFIELD = "It is not a brightfield scan in RGB colour (fluorescence, perhaps); give one that is."
TRUNCATED = "The file is cut short; copy it again."
MACHINE_FAULTS = (errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ETIMEDOUT)


class DamageError(SlideError):
    """A part of a slide cannot be decoded; the rest may be sound."""


class Level(NamedTuple):
    width: int
    height: int
    downsample: float
    stored: int = 0
    """This level is decoded from that level of the file, perhaps at a reduced scale."""


class Scale(NamedTuple):
    """Micrometres per level-0 pixel."""

    x: float
    y: float


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class Metadata(NamedTuple):
    """This is what the file states, before any check."""

    scale: Scale | None = None
    objective_power: float | None = None
    scan_origin: tuple[int, int] = (0, 0)
    """The scanned area starts here in the file's level-0 pixels. A source's levels cover that area alone."""
    focal_plane: int = 0
    focal_planes: int = 1
    stain: str | None = None
    """This is H&E or other, if the file clearly says so."""


class SlideSource(Protocol):
    levels: list[Level]
    """The finest level comes first."""
    metadata: Metadata

    def read(self, level: int, box: Box) -> Pixels:
        """Read `box`, given in that level's pixels, or raise `DamageError`. Safe to call from several threads."""

    def icc_profile(self) -> bytes | None: ...

    def close(self) -> None: ...


@runtime_checkable
class FetchingSource(Protocol):
    def expect(self, level: int, boxes: Iterable[Box]) -> None:
        """Announce the boxes in the order of reading, so that a source on a network can fetch many frames at once."""


def on_white(image: Image.Image) -> Pixels:
    """Return RGB pixels in which transparent (unscanned) areas are white and not black."""
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        if image.getchannel("A").getextrema() != (255, 255):
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return np.asarray(image.convert("RGB"))


def require_scene(scene: int | None, count: int) -> None:
    if scene is None and count > 1:
        raise SeveralScenesError(count)
    if scene is not None and not 1 <= scene <= count:
        raise SlideError(f"It has no scene {scene}; name one from 1 to {count}.")


@contextmanager
def decoding(path: Path | None, error: type[SlideError] = SlideError) -> Iterator[None]:
    """Turn whatever a parser or codec raises on a damaged file into `error`."""
    try:
        yield
    except SiteblindError, MemoryError:
        raise
    except Exception as fault:
        if isinstance(fault, OSError) and fault.errno in MACHINE_FAULTS:  # No damage: its tiles must not be dropped.
            raise DecoderError(f"Its storage failed ({fault.strerror}); check that, and try again.") from fault
        # The message is stored in results, and folder names can hold patient identifiers.
        cause = str(getattr(fault, "strerror", None) or fault)
        cause = cause.replace(str(path.absolute().parent), "...") if path else cause
        raise error(f"It cannot be read ({cause[:200] or type(fault).__name__}); copy or export it again.") from fault
