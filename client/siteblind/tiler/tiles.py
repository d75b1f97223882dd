"""Carries out a tiling job."""

from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np

from siteblind._util.concurrency import map_in_threads
from siteblind.errors import SlideError
from siteblind.slides.dicom.location import WebSeries
from siteblind.slides.identity import unchanged
from siteblind.slides.slide import Slide, open_slide, require_agreement
from siteblind.tiler.channel import Slots
from siteblind.tiler.glass import glass_colour, without_padding
from siteblind.tiler.grid import TileGrid, lay_grid, require_detail, tile_level, with_overlap
from siteblind.tiler.job import Batching, Geometry, Survey, TileBatch, TilingJob
from siteblind.tiler.overview import read_overview
from siteblind.tiler.reader import JudgedTiles, TileReader
from siteblind.tiler.regions import read_region
from siteblind.tiler.stain import require_hues, require_stated_stain
from siteblind.tiler.strips import read_strips, reader_count, strips_of
from siteblind.tiler.tally import Tally
from siteblind.tiler.tissue import find_tissue
from siteblind.types import Integers, Mask


def tile_slide(
    job: TilingJob, batching: Batching, alive: Callable[[], None] = lambda: None, slots: Slots | None = None
) -> Iterator[Survey | TileBatch]:
    """Yield a survey, then batches. `alive` is called now and then while there is nothing to yield."""
    with unchanged(job.path), open_slide(job.path, job.mpp, job.scene) as slide:
        require_detail(slide, job.tiling)
        if job.mpp is None:
            require_agreement(slide)
        require_stated_stain(job.stain, slide.source.metadata.stain)
        overview = read_overview(slide, alive, tile_level(slide, job.tiling))
        glass = glass_colour(overview.pixels)
        picture = without_padding(overview.pixels, glass)
        tissue = find_tissue(picture, glass, slide.scale.x * slide.width / picture.shape[1]) | overview.unreadable
        if job.mask:
            tissue = read_region(job.mask, slide.width, slide.height, tissue)
        grid = _grid(slide, job, tissue)
        plain = None
        if job.steps > 1:
            plain, grid = grid.coords + slide.source.metadata.scan_origin, with_overlap(grid, job.steps)
        candidates = min(len(grid.coords), job.sample or len(grid.coords))
        yield Survey(_geometry(slide, grid, job), picture, tissue, candidates, plain)
        are_chosen = bool(job.mask) or job.coords is not None
        reader = TileReader(slide, grid, job.tiling, batching.input_px, picture, glass, are_chosen)
        with closing(_read(reader, grid, job, batching.size, slots)) as judged:
            yield from _batches(judged, grid, slide.source.metadata.scan_origin, job)


def _grid(slide: Slide, job: TilingJob, tissue: Mask) -> TileGrid:
    """Return the tiles to try, in the order of reading."""
    grid = lay_grid(slide, job.tiling, tissue, is_region=bool(job.mask))
    if job.mask and tissue.any() and not len(grid.coords):
        raise SlideError(f"Its region fills under half of any tile of {job.tiling.side_um:.0f} µm; draw a larger one.")
    if job.coords is not None:
        return replace(grid, coords=job.coords - slide.source.metadata.scan_origin, shares=np.ones(len(job.coords)))
    if job.sample:
        order = np.random.default_rng(job.seed).permutation(len(grid.coords))
        return replace(grid, coords=grid.coords[order], shares=grid.shares[order])
    return grid


def _read(
    reader: TileReader, grid: TileGrid, job: TilingJob, size: int, slots: Slots | None
) -> Generator[tuple[Integers, JudgedTiles]]:
    """A sample is read in its own order, and a PACS's frames are fetched by rows, so each has one strip."""

    @contextmanager
    def reopen() -> Iterator[TileReader]:
        with open_slide(job.path, job.mpp, job.scene) as slide:
            yield reader.on(slide)

    count = 1 if job.sample or isinstance(job.path, WebSeries) else reader_count(len(grid.coords))
    if len(strips := strips_of(grid.coords, count, size)) > 1:
        return read_strips(reopen, grid.coords, strips, slots)
    return map_in_threads(lambda group: (group, reader.read(grid.coords[group])), strips[0])


def _batches(
    judged: Iterator[tuple[Integers, JudgedTiles]], grid: TileGrid, origin: tuple[int, int], job: TilingJob
) -> Iterator[TileBatch]:
    wanted, tally, hues = job.sample or len(grid.coords), Tally(grid.covered, len(grid.coords)), Counter[str]()
    for group, batch in judged:
        room, dropped = wanted - tally.kept, tally.add(batch.faults, grid.shares[group])
        coords = grid.coords[group][[fault is None for fault in batch.faults]] + origin
        hues += batch.hues
        yield TileBatch(coords[:room], batch.pixels[:room], dropped, {}, tally.tissue_scored, batch.hues)
        if tally.kept >= wanted or tally.is_hopeless:
            break
    require_hues(job.stain, hues)
    tally.require_enough()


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
        steps=job.steps,
    )
