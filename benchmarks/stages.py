"""Each stage alone, so that the limit is visible: reader, transport, client memory and start-up."""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import repeat
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import openslide
import psutil
from PIL import Image

from benchmarks.slides import FORMATS, slide
from siteblind import ResultFolder
from siteblind.model.card import Tiling
from siteblind.slides.slide import open_slide
from siteblind.slides.source import Box
from siteblind.tiler.job import Batching, TilingJob
from siteblind.tiler.pool import ENVIRONMENT
from siteblind.tiler.strips import READERS_VARIABLE
from siteblind.tiler.tiles import tile_slide
from siteblind.triton import contract, shared_memory
from siteblind.triton.connection import Connection
from siteblind_deploy import local_triton
from siteblind_deploy.server.owner import OwnedTriton
from siteblind_training import cached_repository
from tests.support.faults import engine_faults
from tests.support.idle_model import idle_repository, idle_triton
from tests.support.programs import PROGRAM, ROOT

SIZE = (224, 224)
BATCH = np.random.default_rng(0).integers(256, size=(32, *SIZE, 3), dtype=np.uint8)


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
        list(tile_slide(TilingJob(path, Tiling(mpp=0.5, tile_px=256)), Batching(SIZE[0], 32)))

    # In turns, so that a slow minute of a shared machine falls on all alike.
    turns = [[best_seconds(work, time.process_time, 1) for work in (theirs, ours, whole)] for _ in range(5)]
    return list(len(corners) / np.median(turns, axis=0))


def transport(address: str) -> None:
    print("\nFrom decoded tiles to an engine that does nothing, tiles/s")
    for name, folder in (("shared memory", shared_memory.FOLDER), ("gRPC alone", Path(os.devnull))):
        with mock.patch.object(shared_memory, "FOLDER", folder):
            print(f"  {name:14} {batches_per_second(address) * len(BATCH):6.0f}")


def sleeping_engine(repository: Path) -> None:
    """An engine that sleeps stands for a GPU: whatever is missing from 100 batches/s is time that it would idle."""
    with engine_faults({"sleep": BATCH[0]}), idle_triton(repository) as triton:
        print(f"\nWith an engine that sleeps 10 ms for each batch: {batches_per_second(triton.address):.1f} batches/s")


def batches_per_second(address: str, count: int = 100) -> float:
    outputs = [contract.EMBEDDING, contract.PROBABILITIES]
    with closing(Connection(address)) as connection:
        return count / best_seconds(
            lambda: list(connection.stream(contract.ENSEMBLE, repeat(BATCH, count), outputs, site=0))
        )


def scaling(address: str) -> None:
    print("\n`score` of 100,000 px slides at 40x on that engine: peak memory of the client and its tilers")
    quarter, svs, dicom = (
        slide(kind, 40, 100_000, side) for kind, side in (("svs-jpeg", 50_000), ("svs-jpeg", None), ("dicom", None))
    )
    for name, paths in {"a quarter": [quarter], "SVS": [svs], "DICOM": [dicom], "both": [svs, dicom]}.items():
        with tempfile.TemporaryDirectory() as out:
            start, peak = time.perf_counter(), 0
            running = psutil.Popen(
                [PROGRAM, "score", *paths, "--server", address, "--out", out], stderr=subprocess.DEVNULL
            )
            while running.poll() is None:
                with suppress(psutil.Error):
                    peak = max(peak, sum(each.memory_info().rss for each in (running, *running.children())))
                time.sleep(0.1)
            seconds, tiles = time.perf_counter() - start, sum(record.tiles for record in ResultFolder(out).records())
        print(f"  {name:9} {tiles:6,} tiles in {seconds:5.1f} s, {tiles / seconds:4.0f} tiles/s, {peak / 1e6:4.0f} MB")


def cost(title: str, **card_changes: object) -> None:
    """Each process is charged the difference between a large slide and a tiny one."""
    with tempfile.TemporaryDirectory() as folder, idle_triton(idle_repository(Path(folder), **card_changes)) as triton:
        (few, before), (many, after) = (_cpu_seconds(slide("svs-jpeg", 40, side), triton) for side in (2048, 81_920))
    print(f"\n`score` from 40x JPEG on that engine, tiles of {title}: ms of CPU for each of {many:,} tiles")
    spent = {name: 1e3 * (after[name] - before[name]) / (many - few) for name in after}
    print("".join(f"  {name:15} {ms:5.3f}\n" for name, ms in spent.items()), end="")
    print(f"  {1e3 / sum(spent.values()):.0f} tiles per core-second; {many / after.total():.0f} with start-up")


def _cpu_seconds(path: Path, triton: OwnedTriton) -> tuple[int, Counter[str]]:
    def used(*processes: psutil.Process) -> float:
        return sum(sum(each.cpu_times()[:2]) for each in processes)

    (server,) = psutil.Process(triton.process.pid).children()
    earlier, times = used(server), os.times()
    with tempfile.TemporaryDirectory() as out:
        command, seconds = [PROGRAM, "score", path, "--server", triton.address, "--out", out], Counter[str]()
        running = psutil.Popen(command, stderr=subprocess.DEVNULL, env={**os.environ, READERS_VARIABLE: "4"})
        while running.poll() is None:
            with suppress(psutil.Error):
                seconds |= Counter({"client": used(running), "tiler": used(*running.children())})
            time.sleep(0.02)
        seconds["readers"] = sum(os.times()[2:4]) - sum(times[2:4]) - seconds.total()
        seconds["Triton"] = used(server) - earlier
        return sum(record.tiles for record in ResultFolder(out).records()), seconds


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
    if not ENVIRONMENT.items() <= os.environ.items():  # The reader is timed under the settings of its own process.
        os.execve(sys.executable, sys.orig_argv, {**os.environ, **ENVIRONMENT})
    reader()
    with tempfile.TemporaryDirectory() as folder, idle_triton(idle_repository(Path(folder))) as triton:
        transport(triton.address)
        sleeping_engine(Path(folder))
        scaling(triton.address)
    cost("the starter's 199 µm")
    cost("256 px at 0.5 µm", tiling=Tiling(mpp=0.5, tile_px=256))
    start_up()


if __name__ == "__main__":
    main()
