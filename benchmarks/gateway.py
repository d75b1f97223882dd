"""The gateway beside `score`, on the same slides and server.

The PACS and the sender share the machine's cores, unless `--pacs-core` gives them one as their own machine would.
"""

import argparse
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pydicom

from benchmarks.slides import slide
from siteblind import ResultFolder
from siteblind_deploy import local_triton
from siteblind_training import cached_repository
from tests.support.programs import run, wait_until
from tests.support.services import Gateway, Orthanc, metric, storescu


@contextmanager
def starting_on(cores: set[int]) -> Iterator[None]:
    """A program that is started meanwhile keeps to these cores."""
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, own)


def copy_as(series: str, source: Path, folder: Path) -> list[Path]:
    (folder / series).mkdir(parents=True)
    for number, file in enumerate(sorted(source.iterdir())):
        dataset = pydicom.dcmread(file)
        dataset.update({"StudyInstanceUID": f"{series}.2", "SeriesInstanceUID": series})
        dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = f"{series}.9.{number}"
        dataset.save_as(folder / series / file.name)
    return sorted((folder / series).iterdir())


def by_score(folder: Path, address: str) -> float:
    shutil.rmtree(folder / "out", ignore_errors=True)
    start = time.perf_counter()
    run("score", folder / "slides", "--server", address, "--out", folder / "out")
    return sum(record.tiles for record in ResultFolder(folder / "out").records()) / (time.perf_counter() - start)


def by_gateway(
    folder: Path, address: str, slides: dict[str, list[Path]], is_polled: bool, pacs_cores: set[int]
) -> tuple[float, float]:
    """From the first byte sent, or the gateway's start if it polls, until the PACS has the last report.

    Also returns the core-seconds that Orthanc took for each slide.
    """
    folder.mkdir()
    with ExitStack() as stack:
        with starting_on(pacs_cores):
            orthanc = stack.enter_context(Orthanc(folder))
        for files in slides.values() if is_polled else ():
            orthanc.put(files)
        pacs = orthanc.web_settings(poll_s=30) if is_polled else {"dicom": orthanc.peer}
        settings = {"pacs": {"main": pacs}, "intake": {"quiet_s": 3}}
        port = [] if is_polled else ["--dicom-port", orthanc.gateway_port]
        with Gateway(folder, settings, "--server", address, *port) as gateway:
            server = psutil.Process(orthanc.process.pid)
            start, earlier = time.perf_counter(), sum(server.cpu_times()[:2])
            for files in () if is_polled else slides.values():
                with starting_on(pacs_cores):
                    storescu(orthanc.gateway_port, files, "-xy", "--max-send-pdu", 131072).check_returncode()
            wait_until(lambda: gateway.log.read_text().count(": delivered") == len(slides), 3600, 0.1)
            seconds, busy = time.perf_counter() - start, sum(server.cpu_times()[:2]) - earlier
            tiles = metric(gateway.metrics_port, "siteblind_tiles", outcome="scored")
            return tiles / seconds, busy / len(slides)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slides", type=int, default=6)
    parser.add_argument("--side", type=int, default=24_576, help="of each 40x slide, in pixels")
    parser.add_argument("--pacs-core", action="store_true", help="keep one core for Orthanc and the sender alone")
    options = parser.parse_args()
    pacs_cores = cores = os.sched_getaffinity(0)
    if options.pacs_core:
        os.sched_setaffinity(0, cores - (pacs_cores := {max(cores)}))
    with tempfile.TemporaryDirectory() as name, local_triton(cached_repository()) as triton:
        folder, source = Path(name), slide("dicom", 40, options.side)
        slides = {f"1.2.{n}": copy_as(f"1.2.{n}", source, folder / "slides") for n in range(options.slides)}
        print(f"\n{options.slides} slides of {options.side:,} px, tiles/s", flush=True)
        before = by_score(folder, triton.address)
        for route in ("C-STORE", "DICOMweb"):  # The machine's speed drifts, so each stands between two runs of `score`.
            speed, busy = by_gateway(folder / route, triton.address, slides, route == "DICOMweb", pacs_cores)
            after = by_score(folder, triton.address)
            print(
                f"  {route:8} {speed:6.1f}  {2 * speed / (before + after):.1%} of score ({before:.1f} and {after:.1f});"
                f" Orthanc took {busy:.1f} core-seconds a slide",
                flush=True,
            )
            before = after


if __name__ == "__main__":
    main()
