"""What the tiler is asked, and what it answers."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from siteblind._util.documents import Document
from siteblind.model.card import Tiling
from siteblind.model.choices import Colour, Stain
from siteblind.slides.dicom.location import Location
from siteblind.types import Floats, Integers, Mask, Pixels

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
    steps: int = 1
    """Tiles start this many times along the side of one. Above 1 they overlap."""
    stain: str | None = None
    """A slide that clearly has another stain than this is refused."""


@dataclass(frozen=True)
class PatchJob:
    """Pictures that are each one tile. A tile's x coordinate is its picture's index in `patches`."""

    patches: list[tuple[Path | Pixels, float | None]]
    """Each picture comes with its µm per pixel, if that is known."""
    side: float | None
    """If this is given, every picture must show this much, in µm or else in pixels."""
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
    steps: int = Field(1, exclude_if=lambda steps: steps == 1)
    """Tiles start this many times along the side of one. Above 1 they overlap."""

    @property
    def cells_per_side(self) -> int:
        """Every tile lies on steps of its side divided by this."""
        return max(2, self.steps)

    def places(self, coords: Integers, per_side: int = 2) -> Integers:
        """Return each tile's (x, y) on the scanned area, in steps of its side divided by `per_side`."""
        sides = np.array([self.tile_width, self.tile_height])
        return np.asarray((per_side * (coords - self.scan_origin) / sides).round(), np.int64)

    def painted(self, coords: Integers, values: Floats, colour: Callable[[Floats], Any] = np.asarray) -> NDArray[Any]:
        """Draw a row of `values` for each tile into a picture that has a pixel for each cell, and is 0 elsewhere.

        Where tiles overlap, their mean is taken. `colour` turns rows of values into pixels.
        """
        side = self.cells_per_side
        columns, rows = -(-side * np.array([self.width, self.height]) // (self.tile_width, self.tile_height)) + side
        x, y = self.places(coords, side).T
        covered = [(y + down) * columns + x + across for down, across in np.ndindex(side, side)]
        cells, indices, counts = np.unique(covered, return_inverse=True, return_counts=True)
        sums = np.zeros((len(cells), values.shape[1]), np.float32)
        for index in indices.reshape(side * side, -1):
            sums[index] += values
        pixels = colour(np.divide(sums, counts[:, None], dtype=np.float32))
        picture = np.zeros((rows * columns, pixels.shape[1]), pixels.dtype)
        picture[cells] = pixels
        return picture.reshape(rows, columns, -1)[:-side, :-side]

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
    grid: Integers | None = None
    """If tiles overlap, these are the corners of those that would be there without."""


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
    hues: Counter[str] = field(default_factory=Counter)
    """This counts some of the tiles' pixels by the stain that they show."""
