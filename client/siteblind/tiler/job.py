"""What the tiler is asked, and what it answers."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from siteblind._util.documents import Document
from siteblind.model.card import Tiling
from siteblind.model.choices import Colour, Stain
from siteblind.slides.dicom.location import Location
from siteblind.types import Integers, Mask, Pixels

TILER_REVISION = 3
"""Raise this when the same slide would give other tiles, so that a rerun does its work again."""


@dataclass(frozen=True)
class TilingJob:
    path: Location
    tiling: Tiling
    mpp: float | None = None
    mask: Path | None = None
    scene: int | None = None
    """This is the scan to read, counted from 1, in a file that holds several."""
    sample: int | None = None
    """Draw this many tiles at random, from those that pass quality control."""
    seed: int = 0
    coords: Integers | None = None
    """Read exactly these tiles, which an earlier job found."""


@dataclass(frozen=True)
class PatchJob:
    """Pictures that are each one tile. A tile's x coordinate is its picture's index in `patches`."""

    patches: list[tuple[Path, float | None]]
    """Each picture comes with its µm per pixel, if that is known."""
    side: float
    """Every picture must show this much, in µm or else in pixels."""
    colour: Colour
    stain: Stain | None


@dataclass(frozen=True)
class Batching:
    """The server wants tiles of `input_px` pixels a side, in batches of `size`."""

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

    def painted(self, coords: Integers, values: NDArray[Any]) -> NDArray[Any]:
        """Draw a row of `values` for each tile into a picture with a pixel for each quarter of a tile.

        Every tile lies on steps of half its side. The picture is 0 where there is no tile.
        """
        sides = np.array([self.tile_width, self.tile_height])
        columns, rows = -(-2 * np.array([self.width, self.height]) // sides)
        picture = np.zeros((rows + 1, columns + 1, values.shape[1]), values.dtype)
        column, row = (2 * (coords - self.scan_origin) / sides).round().astype(int).T
        for down, across in np.ndindex(2, 2):
            picture[row + down, column + across] = values
        return picture[:-1, :-1]

    def extents(self, coords: Integers) -> Integers:
        """Return the (width, height) of the part of each tile that lies on the slide."""
        room = np.add(self.scan_origin, (self.width, self.height)) - coords
        return np.asarray(np.minimum(room, (self.tile_width, self.tile_height)))


@dataclass(frozen=True)
class Survey:
    """The tiler sends this first: what it found on the overview, and how many tiles it will try."""

    geometry: Geometry
    overview: Pixels
    tissue: Mask
    candidates: int


@dataclass(frozen=True)
class TileBatch:
    coords: Integers
    """Each row is a tile's (x, y) in the file's level-0 pixels."""
    pixels: Pixels
    dropped: Counter[str]
    errors: dict[int, str] = field(default_factory=dict)
    """For a `PatchJob`, this says by index why a picture gave no tile."""
    tissue_scored: float = 1.0
    """This share of the slide's tissue will be scored, to judge by the tiles so far."""
