"""Carries out a tiling job."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

import numpy as np

from siteblind.aliases import Floats, Integers, Pixels
from siteblind.errors import SlideError
from siteblind.pipeline import map_in_threads
from siteblind.slides.slide import Slide, open_slide, require_agreement
from siteblind.slides.source import Box, DamageError
from siteblind.tiler.colour import Recolour
from siteblind.tiler.grid import TileGrid, lay_grid, require_detail
from siteblind.tiler.job import Geometry, Survey, TileBatch, TilingJob
from siteblind.tiler.overview import read_overview
from siteblind.tiler.quality import Fault, is_unscanned, tile_fault
from siteblind.tiler.regions import read_region
from siteblind.tiler.tissue import find_tissue, glass_colour

MAX_DAMAGED_SHARE = 0.1


def tile_slide(job: TilingJob, alive: Callable[[], None] = lambda: None) -> Iterator[Survey | TileBatch]:
    """A survey, then batches. `alive` is called now and then while there is nothing to yield."""
    with open_slide(job.path, job.mpp) as slide:
        require_detail(slide, job.tiling)
        if job.mpp is None:
            require_agreement(slide)
        overview = read_overview(slide, alive)
        glass = glass_colour(overview.pixels)
        if job.mask:
            tissue = read_region(job.mask, slide.width, slide.height)
        else:
            um_per_px = slide.scale.x * slide.width / overview.pixels.shape[1]
            tissue = find_tissue(overview.pixels, glass, um_per_px) | overview.unreadable
        grid = lay_grid(slide, job.tiling, tissue)
        corners = _corners(job, grid, slide.source.metadata.scan_origin)
        yield Survey(
            _geometry(slide, grid, job), overview.pixels, tissue, min(len(corners), job.sample or len(corners))
        )
        slide.expect((Box(x, y, grid.tile_width, grid.tile_height) for x, y in corners.tolist()), grid.level)
        reader = _TileReader(slide, grid, job, glass)
        yield from _batches(reader.read_batch, corners, job)


class _TileReader:
    def __init__(self, slide: Slide, grid: TileGrid, job: TilingJob, glass: Floats) -> None:
        self._slide, self._grid, self._size = slide, grid, (job.input_px, job.input_px)
        self._recolour = Recolour(slide.source, job.tiling.colour, job.tiling.stain)
        self._fault: Callable[[Pixels], Fault | None] = partial(tile_fault, side_um=job.tiling.side_um, glass=glass)
        if job.mask or job.coords is not None:  # The tiles were chosen already.
            self._fault = lambda tile: "blank" if is_unscanned(tile) else None

    def read_batch(self, corners: Integers) -> TileBatch:
        tiles = [self._read(x, y) for x, y in corners.tolist()]
        good = [index for index, tile in enumerate(tiles) if not isinstance(tile, str)]
        return TileBatch(
            coords=corners[good] + self._slide.source.metadata.scan_origin,
            pixels=np.array([tiles[index] for index in good], np.uint8).reshape(-1, *self._size, 3),
            dropped=Counter(tile for tile in tiles if isinstance(tile, str)),
        )

    def _read(self, x: int, y: int) -> Pixels | Fault:
        try:
            tile = self._slide.read(
                Box(x, y, self._grid.tile_width, self._grid.tile_height), self._grid.level, self._size
            )
        except DamageError:
            return "damaged"
        if fault := self._fault(tile):
            return fault
        recoloured = self._recolour(tile)
        return "stain" if recoloured is None else recoloured


def _corners(job: TilingJob, grid: TileGrid, origin: tuple[int, int]) -> Integers:
    if job.coords is not None:
        return job.coords - origin
    return np.random.default_rng(job.seed).permutation(grid.coords) if job.sample else grid.coords


def _batches(read: Callable[[Integers], TileBatch], corners: Integers, job: TilingJob) -> Iterator[TileBatch]:
    wanted, good, damaged = job.sample or len(corners), 0, 0
    groups = (corners[start : start + job.batch_size] for start in range(0, len(corners), job.batch_size))
    with closing(map_in_threads(read, groups)) as batches:
        for batch in batches:
            yield TileBatch(batch.coords[: wanted - good], batch.pixels[: wanted - good], batch.dropped)
            good, damaged = good + len(batch.coords), damaged + batch.dropped["damaged"]
            if good >= wanted or damaged > MAX_DAMAGED_SHARE * len(corners):
                break
    if damaged > MAX_DAMAGED_SHARE * (good + damaged):
        raise SlideError(f"Over {MAX_DAMAGED_SHARE:.0%} of its tiles are damaged; copy or scan it again.")


def _geometry(slide: Slide, grid: TileGrid, job: TilingJob) -> Geometry:
    stated = slide.source.metadata
    return Geometry(
        width=slide.width,
        height=slide.height,
        mpp_x=slide.scale.x,
        mpp_y=slide.scale.y,
        mpp_from="file" if job.mpp is None else "user",
        scan_origin=stated.scan_origin,
        tile_width=grid.tile_width,
        tile_height=grid.tile_height,
        level=slide.source.levels[grid.level].stored,
        focal_plane=stated.focal_plane,
        focal_planes=stated.focal_planes,
    )
