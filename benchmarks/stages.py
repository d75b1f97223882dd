"""Each stage alone, so that the limit is visible: reader, transport, client memory and start-up."""

import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import repeat
from pathlib import Path

import cv2
import numpy as np
import openslide
import psutil
import torch
from PIL import Image

from benchmarks.slides import FORMATS, slide
from siteblind.card import Tiling
from siteblind.slides.slide import open_slide
from siteblind.slides.source import Box
from siteblind.tiler.job import TilingJob
from siteblind.tiler.tiles import tile_slide
from siteblind.triton import contract
from siteblind.triton.connection import Connection
from siteblind.triton.repository import graph_path
from siteblind_deploy import local_triton
from siteblind_training import cached_repository, export_repository
from siteblind_training.export.graph import copy_output, to_onnx
from siteblind_training.model_folder import STARTER
from tests.support import PROGRAM, ROOT

SIZE = (224, 224)


class Idle(torch.nn.Module):
    """An encoder that does nothing, but has the starter's shapes."""

    def forward(self, tiles: torch.Tensor) -> torch.Tensor:
        return tiles[:, 0, :128].flatten(1).float() / 255


def best_seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter, rounds: int = 3) -> float:
    def once() -> float:
        start = clock()
        work()
        return clock() - start

    return min(once() for _ in range(rounds))


def reader() -> None:
    print("\nReader, tiles per core-second: OpenSlide and Pillow | ours | ratio | our whole tiler, with tissue and QC")
    cv2.setNumThreads(0)
    for power in (40, 20):
        for kind in FORMATS:
            step, count = 256 * power // 20, 10 if kind == "svs-jpeg2000" else 20
            theirs, ours, whole = _reader_speeds(slide(kind, power, count * step), step, count)
            print(f"  {power}x {kind:13} {theirs:5.0f} | {ours:5.0f} | {ours / theirs:4.1f}x | {whole:5.0f}")


def _reader_speeds(path: Path, step: int, count: int) -> list[float]:
    corners = [(step * x, step * y) for y, x in np.ndindex(count, count)]

    def theirs() -> None:
        with openslide.OpenSlide(path / "1.dcm" if path.is_dir() else path) as opened:
            for corner in corners:
                np.asarray(
                    opened.read_region(corner, 0, (step, step)).convert("RGB").resize(SIZE, Image.Resampling.BILINEAR)
                )

    def ours() -> None:
        with open_slide(path) as opened:
            for x, y in corners:
                opened.read(Box(x, y, step, step), opened.level_for(step / 256), SIZE)

    def whole() -> None:
        list(tile_slide(TilingJob(path, Tiling(mpp=0.5, tile_px=256), SIZE[0], 32)))

    return [len(corners) / best_seconds(work, time.process_time, rounds=3) for work in (theirs, ours, whole)]


def transport(address: str) -> None:
    print("\nFrom decoded tiles to an engine that does nothing, tiles/s")
    tiles = np.random.default_rng(0).integers(256, size=(32, *SIZE, 3), dtype=np.uint8)
    for name, shared in (("shared memory", True), ("gRPC alone", False)):
        with closing(Connection(address)) as connection:
            connection._slots.is_usable &= shared
            seconds = best_seconds(
                lambda c=connection: list(c.stream(contract.ENSEMBLE, repeat(tiles, 100), contract.ADAPTOR_OUTPUTS))
            )
        print(f"  {name:14} {100 * len(tiles) / seconds:6.0f}")


def scaling(address: str) -> None:
    print("\n`score` of a 100,000 px slide at 40x on that engine: peak memory of the client and its tiler")
    for kind, tissue_side in (("svs-jpeg", 50_000), ("svs-jpeg", 100_000), ("dicom", 100_000)):
        path = slide(kind, 40, 100_000, tissue_side)
        with tempfile.TemporaryDirectory() as out:
            start, peak = time.perf_counter(), 0
            running = psutil.Popen(
                [PROGRAM, "score", path, "--server", address, "--out", out], stderr=subprocess.DEVNULL
            )
            while running.poll() is None:
                with suppress(psutil.Error):
                    peak = max(peak, sum(each.memory_info().rss for each in (running, *running.children())))
                time.sleep(0.1)
            seconds, tiles = (
                time.perf_counter() - start,
                int(Path(out, "summary.csv").read_text().splitlines()[1].split(",")[2]),
            )
        print(f"  {kind:9} {tiles:6,} tiles in {seconds:5.1f} s, {tiles / seconds:4.0f} tiles/s, {peak / 1e6:4.0f} MB")


def start_up() -> None:
    def command(*arguments: object) -> None:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([PROGRAM, *map(str, arguments)], cwd=folder, check=True, capture_output=True)

    score = ("score", ROOT / ".demo/CMU-1-Small-Region.svs", "--out", "results")
    print(f"\nSeconds, best of three\n  --help {best_seconds(lambda: command('--help')):.2f}")
    with local_triton(cached_repository()) as triton:
        seconds = best_seconds(lambda: command(*score, "--server", triton.address))
    print(f"  the demo slide on a running server {seconds:.2f}")
    print(f"  the demo slide with no server {best_seconds(lambda: command(*score)):.2f}")


def main() -> None:
    reader()
    with tempfile.TemporaryDirectory() as folder:
        export_repository(STARTER, folder)
        program = to_onnx(Idle(), torch.zeros(2, *SIZE, 3, dtype=torch.uint8), contract.TILES, [contract.FEATURES])
        copy_output(program, contract.ADAPTOR_INPUT)
        program.save(graph_path(Path(folder), contract.BACKBONE))
        with local_triton(folder, engine="onnxruntime-cpu") as triton:
            transport(triton.address)
            scaling(triton.address)
    start_up()


if __name__ == "__main__":
    main()
