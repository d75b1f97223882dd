"""Generated slides, and ways to read them."""

import json
from collections import Counter

import cv2
import numpy as np
import tifffile
from PIL import Image

from siteblind.model.card import Tiling
from siteblind.slides.slide import open_slide
from siteblind.slides.source import Box
from siteblind.tiler.job import Batching, TilingJob
from siteblind.tiler.tiles import tile_slide
from siteblind_deploy.engines.synthetic_tiles import synthetic_tiles

GLASS = 243
STARTER_MPP = 0.7778
APERIO_JPEG2000 = 33005


def mosaic(tiles, columns):
    return np.vstack([np.hstack(tiles[start : start + columns]) for start in range(0, len(tiles), columns)])


def tissue(columns, rows, size=256, seed=0):
    return mosaic(synthetic_tiles(size, columns * rows, seed), columns)


def restained(pixels, haematoxylin=1.0, eosin=1.0, dab=0.0):
    """Scales each stain by colour deconvolution. DAB goes where the haematoxylin is."""
    stains = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
    own, red, rest = np.moveaxis(-np.log(pixels.clip(1) / GLASS) @ np.linalg.inv(stains), -1, 0)
    amounts = np.stack([haematoxylin * own, eosin * red, min(eosin, 1) * rest + dab * own], axis=-1)
    return (GLASS * np.exp(-(amounts @ stains).clip(0))).astype(np.uint8)


def write_svs(path, pixels, mpp=STARTER_MPP, downsamples=(1,), compression="deflate", more="", **options):
    description = f"Aperio Image Library v12\nGenerated{more}" + (f"|MPP = {mpp}" if mpp else "")
    path.parent.mkdir(parents=True, exist_ok=True)
    if compression == APERIO_JPEG2000:
        options["compressionargs"] = {"codecformat": "j2k", "reversible": True}
    with tifffile.TiffWriter(path, bigtiff=pixels.nbytes > 2**31) as tiff:
        for downsample in downsamples:
            size = (round(pixels.shape[1] / downsample), round(pixels.shape[0] / downsample))
            level = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
            tiff.write(
                level, tile=(256, 256), compression=compression, description=description, metadata=None, **options
            )
    return path


def write_trestle(path, pixels):
    """The simplest of the formats that go through OpenSlide. It states µm per pixel as its resolution."""
    about = {"software": "MedScan", "description": "OverlapsXY=0 0", "resolution": (STARTER_MPP, STARTER_MPP)}
    tifffile.imwrite(path, pixels, tile=(256, 256), compression="deflate", metadata=None, **about)
    return path


def glass(width, height):
    return np.random.default_rng(0).normal(GLASS, 1.5, (height, width, 3)).astype(np.uint8)


def ycbcr(pixels):
    return np.asarray(Image.fromarray(pixels).convert("YCbCr"))


def read_whole(path, mpp=None):
    with open_slide(path, mpp) as slide:
        return slide.read(Box(0, 0, slide.width, slide.height), 0, (slide.width, slide.height))


def tiled(path, tiling=None, **options):
    """The survey, each tile by its corner, and the counts of those dropped."""
    job = TilingJob(path, tiling or Tiling(mpp=STARTER_MPP, tile_px=256), **options)
    survey, *batches = tile_slide(job, Batching(224, 5))
    tiles = {tuple(xy): tile for batch in batches for xy, tile in zip(batch.coords.tolist(), batch.pixels, strict=True)}
    return survey, tiles, sum((batch.dropped for batch in batches), Counter())


def share_scored(path, **options):
    *_, last = tile_slide(TilingJob(path, Tiling(mpp=STARTER_MPP, tile_px=256), **options), Batching(224, 5))
    return last.tissue_scored


def on_glass(pixels, margin=256):
    slide = glass(pixels.shape[1] + 2 * margin, len(pixels) + 2 * margin)
    slide[margin:-margin, margin:-margin] = pixels
    return slide


def write_regions(path, boxes):
    """Annotations as QuPath exports them, from each class's left, top, right and bottom."""
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [[[a, b], [c, b], [c, d], [a, d], [a, b]]]},
            "properties": {"objectType": "annotation", "classification": {"name": name}},
        }
        for name, (a, b, c, d) in boxes.items()
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path
