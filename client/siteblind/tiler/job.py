"""What the tiler is asked, and what it answers."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from siteblind.aliases import Integers, Mask, Pixels
from siteblind.card import Tiling
from siteblind.documents import Document
from siteblind.slides.location import Location

TILER_REVISION = 2
"""Raise this when the same slide would give other tiles, so that a rerun does its work again."""


@dataclass(frozen=True)
class TilingJob:
    path: Location
    tiling: Tiling
    mpp: float | None = None
    mask: Path | None = None
    sample: int | None = None
    """Draw this many tiles at random, from those that pass quality control."""
    seed: int = 0
    coords: Integers | None = None
    """Read exactly these tiles, which an earlier job found."""


@dataclass(frozen=True)
class Batching:
    """How the server wants its tiles."""

    input_px: int
    size: int


class Geometry(Document):
    """Lengths are in level-0 pixels. `width` and `height` are those of the scanned area."""

    width: int
    height: int
    mpp_x: float
    mpp_y: float
    mpp_from: Literal["file", "user"]
    scan_origin: tuple[int, int]
    tile_width: int
    tile_height: int
    level: int
    focal_plane: int = 0
    focal_planes: int = 1


@dataclass(frozen=True)
class Survey:
    """The tiler's first answer."""

    geometry: Geometry
    overview: Pixels
    tissue: Mask
    candidates: int


@dataclass(frozen=True)
class TileBatch:
    coords: Integers
    """(x, y) in the file's level-0 pixels."""
    pixels: Pixels
    dropped: Counter[str]
