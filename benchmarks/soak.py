"""Four clients keep one server busy: two long-lived Python programs, `score` over and over, and a gateway."""

import argparse
import itertools
import multiprocessing
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from benchmarks.gateway import copy_as
from benchmarks.slides import slide
from siteblind import ResultFolder, Scorer
from siteblind_training import cached_repository
from tests.support.idle_model import idle_repository
from tests.support.programs import run, wait_until
from tests.support.services import Gateway, Orthanc, Triton, metric, storescu

SIDE = 6144
REPORTS = 10


def program(address: str, path: Path, end: float, tiles) -> None:
    with Scorer(address) as scorer:
        while time.time() < end:
            scored = scorer.score(path).record.tiles
            with tiles.get_lock():
                tiles.value += scored


def commands(address: str, path: Path, end: float) -> int:
    tiles = 0
    while time.time() < end:
        with tempfile.TemporaryDirectory() as out:
            run("score", path, "--server", address, "--out", out)
            tiles += ResultFolder(out).records()[0].tiles
    return tiles


def hospital(gateway: Gateway, port: int, folder: Path, end: float) -> int:
    tiles, numbers = 0, itertools.count()
    while time.time() < end:
        series = f"1.2.{next(numbers)}"
        storescu(port, copy_as(series, slide("dicom", 40, SIDE), folder), "-xy").check_returncode()
        shutil.rmtree(folder / series)
        tiles += gateway.finished(series).outcome.tiles
    return tiles


def use_of(pid: int) -> str:
    """Of a process and its children: resident MB, open files, and regions of shared memory."""
    memory = files = shared = 0
    for member in (root := psutil.Process(pid), *root.children(recursive=True)):
        with suppress(psutil.Error):
            memory, files = memory + member.memory_info().rss, files + member.num_fds()
            shared += sum(region.path.startswith("/dev/shm") for region in member.memory_maps())
    return f"{memory / 1e6:6.0f} {files:4} {shared:3}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--idle", action="store_true", help="an engine that does nothing, for many more slides")
    options = parser.parse_args()
    paths = [slide(kind, 40, SIDE) for kind in ("svs-jpeg", "dicom")]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        served = (
            (idle_repository(folder / "idle"), "onnxruntime-cpu") if options.idle else (cached_repository(), "auto")
        )
        triton, orthanc = (
            stack.enter_context(each) for each in (Triton(served[0], folder, engine=served[1]), Orthanc(folder))
        )
        links = ["--dicom-port", orthanc.gateway_port, "--send-to", orthanc.peer, "--server", triton.address]
        gateway, end = stack.enter_context(Gateway(folder, {}, *links)), time.time() + 60 * options.minutes
        spawn = multiprocessing.get_context("spawn")
        tiles = spawn.Value("q")
        programs = [spawn.Process(target=program, args=(triton.address, path, end, tiles)) for path in paths]
        for each in programs:
            each.start()
        pool = stack.enter_context(ThreadPoolExecutor())
        by_command = pool.submit(commands, triton.address, paths[0], end)
        by_gateway = pool.submit(hospital, gateway, orthanc.gateway_port, folder, end)
        print("MB, files and shared regions of: Triton | gateway | two programs; then MB used in /dev/shm")
        for report in range(1, REPORTS + 1):
            time.sleep(max(0, end - 2 - 60 * options.minutes * (1 - report / REPORTS) - time.time()))
            uses = " |".join(use_of(each.pid) for each in (triton.process, gateway.process, *programs))
            used = shutil.disk_usage("/dev/shm").used / 1e6
            print(f"{report * options.minutes / REPORTS:4.0f} min {uses} | {used:4.0f}", flush=True)
        wait_until(lambda: all(each.exitcode == 0 for each in programs))
        total = by_command.result() + by_gateway.result() + tiles.value
        counted = metric(gateway.metrics_port, "siteblind_tiles", outcome="scored")
        print(f"Tiles in all results {total:,}; Triton counts {triton.tiles():,.0f}")
        print(f"Tiles in the gateway's results {by_gateway.result():,}; it counts {counted:,.0f}")


if __name__ == "__main__":
    main()
