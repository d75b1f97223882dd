"""Reads the tiles of one slide's grid, and puts each through quality control."""

import copy
from collections import Counter
from dataclasses import dataclass

import cv2
import numpy as np

from siteblind.model.card import Tiling
from siteblind.slides.slide import Slide
from siteblind.slides.source import Box, DamageError
from siteblind.tiler.colour import Recolour
from siteblind.tiler.glass import density, without_padding
from siteblind.tiler.grid import TileGrid
from siteblind.tiler.pens import find_background, pen_suspects
from siteblind.tiler.quality import PEN_DENSITY, Background, Fault, tile_faults
from siteblind.tiler.stain import count_hues, hue_samples
from siteblind.types import Floats, Integers, Pixels


@dataclass(frozen=True)
class JudgedTiles:
    faults: list[Fault | None]
    pixels: Pixels
    """These are the tiles that have no fault."""
    hues: Counter[str]


class TileReader:
    """Tiles that `are_chosen` already, as by the user's mask, are dropped only if they show nothing."""

    def __init__(
        self, slide: Slide, grid: TileGrid, tiling: Tiling, input_px: int, overview: Pixels, glass: Floats,
        are_chosen: bool,
    ) -> None:  # fmt: skip
        self._slide, self._grid, self._side_um, self._input_px = slide, grid, tiling.side_um, input_px
        self._overview, self._background, self._are_chosen = overview, Background(glass), are_chosen
        self._recolour = Recolour(slide.source, tiling.colour, tiling.stain)
        centres = self._centres(grid.coords)
        suspects = np.empty(0, np.int64) if are_chosen else pen_suspects(overview, glass, centres)
        # The suspects are read first and out of turn, so a PACS is asked for them with the first rows.
        for corners in (grid.coords[suspects], grid.coords):
            slide.expect((self.box(x, y) for x, y in corners.tolist()), grid.level)
        if not are_chosen:
            self._background = find_background(overview, glass, centres, suspects, self._judge_one)

    def on(self, slide: Slide) -> TileReader:
        """Return the same reader for another opening of the slide."""
        twin = copy.copy(self)
        twin._slide = slide
        return twin

    def box(self, x: int, y: int) -> Box:
        """Return the part of a tile that lies on the slide."""
        grid, slide = self._grid, self._slide
        return Box(x, y, min(grid.tile_width, slide.width - x), min(grid.tile_height, slide.height - y))

    def read(self, corners: Integers) -> JudgedTiles:
        tiles = [self._read(x, y) for x, y in corners.tolist()]
        found = iter(self._faults([tile for tile in tiles if tile is not None]))
        faults, good, sharp = list[Fault | None](), list[Pixels](), list[Pixels]()
        for corner, tile in zip(corners, tiles, strict=True):
            if tile is None:
                faults.append(Fault.DAMAGED)
            elif fault := next(found):
                faults.append(Fault.UNSCANNED if fault == Fault.BLANK and self._is_missing(corner, tile) else fault)
            elif (recoloured := self._recolour(tile)) is None:
                faults.append(Fault.STAIN)
            else:
                faults.append(None)
                good.append(recoloured)
            if tile is not None and faults[-1] in (None, Fault.STAIN):
                sharp.append(hue_samples(tile))
        pixels = np.array(good, np.uint8).reshape(-1, self._input_px, self._input_px, 3)
        return JudgedTiles(faults, pixels, count_hues(sharp, self._background.glass))

    def _faults(self, tiles: list[Pixels]) -> list[Fault | None]:
        return tile_faults(tiles, self._side_um, self._background, only_blank=self._are_chosen)

    def _judge_one(self, index: int) -> tuple[Pixels, Fault | None] | None:
        tile = self._read(*self._grid.coords[index].tolist())
        return None if tile is None else (tile, self._faults([tile])[0])

    def _read(self, x: int, y: int) -> Pixels | None:
        """What lies beyond the picture's edge, or in its black padding, is shown as the slide's own glass."""
        box, side, glass = self.box(x, y), self._input_px, self._background.glass
        width = max(1, round(side * box.width / self._grid.tile_width))
        height = max(1, round(side * box.height / self._grid.tile_height))
        try:
            tile = without_padding(self._slide.read(box, self._grid.level, (width, height)), glass)
        except DamageError:
            return None
        if width == height == side:
            return tile
        fill = glass.round().tolist()
        return np.asarray(cv2.copyMakeBorder(tile, 0, side - height, 0, side - width, cv2.BORDER_CONSTANT, value=fill))

    def _is_missing(self, corner: Integers, tile: Pixels) -> bool:
        """Tell whether a tile is of one flat colour although the overview shows something there."""
        ((x, y),) = self._centres(corner[None])
        is_shown = density(self._overview[y, x], self._background.glass).max() > PEN_DENSITY
        return bool(is_shown and (tile[4:-4, 4:-4] == tile[4, 4]).all())

    def _centres(self, corners: Integers) -> Integers:
        """Return the (x, y) of the tiles' centres on the overview."""
        size, grid = np.array(self._overview.shape[1::-1]), self._grid
        centres = corners + np.array([grid.tile_width, grid.tile_height]) // 2
        return np.asarray(np.minimum(centres * size // (self._slide.width, self._slide.height), size - 1))
