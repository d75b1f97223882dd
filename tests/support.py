"""Generated slides and cohorts, and ways to run the program."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from siteblind.card import ModelIdentity, Tiling
from siteblind.results.record import Pictures, Provenance, SlideRecord, SlideResult, TileResults
from siteblind.slides.slide import open_slide
from siteblind.slides.source import Box
from siteblind.tiler.job import Batching, Geometry, TilingJob
from siteblind.tiler.tiles import tile_slide
from siteblind_deploy.engines.probe import probe_tiles
from siteblind_training.adaptor.blind import BlindSettings
from siteblind_training.adaptor.disease import DiseaseSettings
from siteblind_training.adaptor.morphology import MorphologySettings

ROOT = Path(__file__).parents[1]
PROGRAM = Path(sys.executable).with_name("siteblind")
WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
PORTS = iter(range(10_000 + WORKER * 5000 + os.getpid() % 20 * 200, 32_000))
GLASS = 243
STARTER_MPP = 0.7778
APERIO_JPEG2000 = 33005
QUICK = BlindSettings(disease=DiseaseSettings(steps=20), morphology=MorphologySettings(steps=10))


def run(*arguments, check=True, **options):
    finished = subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)
    assert "Traceback" not in finished.stderr, finished.stderr
    assert (finished.returncode == 0) == check, finished.stderr
    return finished


def need(is_present, what):
    """Skip on a developer's machine that lacks something; in CI, that is a failure."""
    if not is_present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def need_program(name):
    need(shutil.which(name), name)


def contacted(trace):
    """The addresses in a log of strace, less the wildcards that glibc tries when it orders local addresses."""
    return set(re.findall(r'(?:inet_addr\(|AF_INET6, )"(?:::ffff:)?([^"]+)"', trace.read_text())) - {"0.0.0.0", "::"}


def free_port():
    """Below the range that the kernel hands out, where an outgoing connection could take it while a server restarts."""
    for port in PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


def wait_until(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause)


def mosaic(tiles, columns):
    return np.vstack([np.hstack(tiles[start : start + columns]) for start in range(0, len(tiles), columns)])


def tissue(columns, rows, size=256, seed=0):
    return mosaic(probe_tiles(size, columns * rows, seed), columns)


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


def feature_cohort(sites=3, classes=2, patients=8, tiles=12, width=24, seed=0):
    """Features with a disease signal, a stronger hospital signal, a slide effect and shared morphology."""
    random = np.random.default_rng(seed)
    site_shift, class_shift = 1.5 * random.normal(size=(sites, width)), 0.6 * random.normal(size=(classes, width))
    morphology = random.normal(size=(4, width))
    rows, features = [], []
    for site, label, patient in np.ndindex(sites, classes, patients):
        name = f"p{site}-{label}-{patient}"
        centre = site_shift[site] + class_shift[label] + 0.2 * random.normal(size=width)
        features.append(centre + random.normal(size=(tiles, 4)) @ morphology + 0.3 * random.normal(size=(tiles, width)))
        rows += [(f"{name}.svs", name, f"hospital {site}", f"class {label}")] * tiles
    return pd.DataFrame(rows, columns=["slide", "patient", "site", "label"]), np.vstack(features).astype(np.float32)


def save_cohort(folder, cohort, features):
    """Returns the arguments that name both files."""
    cohort.to_csv(folder / "cohort.csv", index=False)
    np.save(folder / "features.npy", features)
    return [folder / "cohort.csv", "--features", folder / "features.npy"]


def made_up_result(name="slide", source="somewhere", classes=("a", "b"), origin=(0, 0)):
    """A 1000 by 500 px slide with a tile of the first class at (100, 200) and one of the second at (700, 0)."""
    geometry = Geometry(
        width=1000, height=500, mpp_x=0.5, mpp_y=0.5, mpp_from="file", scan_origin=origin,
        tile_width=100, tile_height=100, level=0,
    )  # fmt: skip
    probabilities = np.eye(2, len(classes), dtype=np.float32)
    record = SlideRecord(
        name=name,
        status="scored",
        tiles=2,
        probabilities=dict(zip(classes, probabilities.mean(axis=0).tolist(), strict=True)),
        model=ModelIdentity(name="model", id="0" * 16, encoder="encoder", licence=None, notice="Not for diagnosis."),
        geometry=geometry,
        provenance=Provenance.now(Path(source), "engine", Tiling(mpp=1.0, tile_px=50), "inputs"),
    )
    tiles = TileResults(
        np.array([[100, 200], [700, 0]]) + origin, np.ones((2, 8), np.float32), probabilities, np.ones(2), None
    )
    overview = np.full((250, 500, 3), GLASS, np.uint8)
    return SlideResult(record, tiles, Pictures(overview, np.ones((250, 500), bool), {0: overview[None, :50, :50]}))


def tensorrt_plan(graph, folder):
    """TensorRT for RTX builds for a named GPU without one. It cannot show that the plan computes the right values."""
    import tensorrt_rtx

    from siteblind_deploy.engines.tensor_rt import build_plan
    from siteblind_training.export.half_precision import write_half_precision

    def for_ada(config):
        config.num_compute_capabilities = 1
        config.set_compute_capability(tensorrt_rtx.ComputeCapability.SM89, 0)

    write_half_precision(graph, folder / "half.onnx")
    return build_plan(tensorrt_rtx, folder / "half.onnx", for_ada)
