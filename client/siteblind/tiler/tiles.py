"""Carries out a tiling job."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

import numpy as np

from siteblind._util.concurrency import map_in_threads
from siteblind.errors import SlideError
from siteblind.slides.slide import Slide, open_slide, require_agreement
from siteblind.slides.source import Box, DamageError
from siteblind.tiler.colour import Recolour
from siteblind.tiler.grid import TileGrid, lay_grid, require_detail
from siteblind.tiler.job import Batching, Geometry, Survey, TileBatch, TilingJob
from siteblind.tiler.overview import read_overview
from siteblind.tiler.quality import Fault, is_unscanned, tile_faults
from siteblind.tiler.regions import read_region
from siteblind.tiler.tissue import find_tissue, glass_colour
from siteblind.types import Floats, Integers, Pixels

MAX_DAMAGED_SHARE = 0.1


def tile_slide(
    job: TilingJob, batching: Batching, alive: Callable[[], None] = lambda: None
) -> Iterator[Survey | TileBatch]:
    """Yield a survey, then batches. `alive` is called now and then while there is nothing to yield."""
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
        reader = _TileReader(slide, grid, job, glass, batching.input_px)
        yield from _batches(reader.read_batch, corners, batching.size, job.sample)


class _TileReader:
    def __init__(self, slide: Slide, grid: TileGrid, job: TilingJob, glass: Floats, input_px: int) -> None:
        self._slide, self._grid, self._size = slide, grid, (input_px, input_px)
        self._recolour = Recolour(slide.source, job.tiling.colour, job.tiling.stain)
        self._faults: Callable[[list[Pixels]], list[Fault | None]]
        self._faults = partial(tile_faults, side_um=job.tiling.side_um, glass=glass)
        if job.mask or job.coords is not None:  # The tiles were chosen already.
            self._faults = lambda tiles: ["blank" if is_unscanned(tile) else None for tile in tiles]

    def read_batch(self, corners: Integers) -> TileBatch:
        read = {index: tile for index, (x, y) in enumerate(corners.tolist()) if (tile := self._read(x, y)) is not None}
        good, dropped = dict[int, Pixels](), Counter[str](["damaged"] * (len(corners) - len(read)))
        for (index, tile), fault in zip(read.items(), self._faults(list(read.values())), strict=True):
            if not fault and (recoloured := self._recolour(tile)) is not None:
                good[index] = recoloured
            else:
                dropped[fault or "stain"] += 1
        return TileBatch(
            coords=corners[list(good)] + self._slide.source.metadata.scan_origin,
            pixels=np.array(list(good.values()), np.uint8).reshape(-1, *self._size, 3),
            dropped=dropped,
        )

    def _read(self, x: int, y: int) -> Pixels | None:
        box = Box(x, y, self._grid.tile_width, self._grid.tile_height)
        try:
            return self._slide.read(box, self._grid.level, self._size)
        except DamageError:
            return None


def _corners(job: TilingJob, grid: TileGrid, origin: tuple[int, int]) -> Integers:
    if job.coords is not None:
        return job.coords - origin
    return np.random.default_rng(job.seed).permutation(grid.coords) if job.sample else grid.coords


def _batches(
    read: Callable[[Integers], TileBatch], corners: Integers, size: int, sample: int | None
) -> Iterator[TileBatch]:
    wanted, good, damaged = sample or len(corners), 0, 0
    groups = (corners[start : start + size] for start in range(0, len(corners), size))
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
