"""The pictures that `index.html` shows for a slide: layers of one size to stack, and the top tiles."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from siteblind.results.heatmap import score_layer, slide_picture
from siteblind.results.result import Pictures, ScoredResult

PREVIEW_FOLDER = "previews"
PREVIEW_SUFFIXES = tuple(f".preview.{end}" for end in ("slide.jpg", "scores.png", "tissue.png", "tiles.jpg"))
TOP_TILES = 6
TILE_PX = 128
NOT_TISSUE = (20, 20, 20, 150)


def write_previews(paths: Sequence[Path], result: ScoredResult) -> None:
    """`paths` are in the order of `PREVIEW_SUFFIXES`."""
    geometry, tiles, pictures = result.record.geometry, result.tiles, result.pictures
    slide = slide_picture(pictures.overview, geometry)
    slide.save(paths[0], "JPEG", quality=85)
    score_layer(slide.size, result).save(paths[1], "PNG", compress_level=1)
    shade = Image.fromarray(pictures.tissue.astype(np.uint8)).resize(slide.size, Image.Resampling.NEAREST)
    shade.putpalette([*NOT_TISSUE, 0, 0, 0, 0], "RGBA")
    shade.save(paths[2], "PNG", compress_level=1)
    _contact_sheet(pictures, tiles.probabilities.shape[1]).save(paths[3], "JPEG", quality=85)


def _contact_sheet(pictures: Pictures, class_count: int) -> Image.Image:
    """Lay out the top tiles with a row for each class."""
    sheet = Image.new("RGB", (TOP_TILES * TILE_PX, max(1, class_count * TILE_PX)), "white")
    for row, best in pictures.top_tiles.items():
        for column, tile in enumerate(best):
            sheet.paste(Image.fromarray(tile).resize((TILE_PX - 4, TILE_PX - 4)), (column * TILE_PX, row * TILE_PX))
    return sheet
