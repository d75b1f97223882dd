"""From slide file to features as whole processes, beside the peers: the same slide, encoder and tiles."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.slides import FORMATS, slide
from siteblind.scoring.runner import Sample
from siteblind.triton import contract
from siteblind.triton.repository import graph_path
from siteblind_deploy import local_triton
from siteblind_deploy.engines.loading import load_engine
from siteblind_deploy.engines.selection import select_engine
from siteblind_deploy.engines.synthetic_tiles import synthetic_tiles
from siteblind_training.export.backbone import export_backbone
from siteblind_training.export.repository import cached_backbone_repository

ENCODERS = {
    "resnet50": ("resnet50.tv_in1k", {"pretrained": True}),
    "dinov2-small": ("vit_small_patch14_dinov2.lvd142m", {"pretrained": True, "img_size": 224}),
}
TURN_S = 6
OURS = [sys.executable, "-c", "from siteblind.cli.app import main; main()"]


def tiles_per_second(
    label: str, command: list[object], folder: Path, features: str, in_pauses: Callable[[], None] | None = None
) -> float:
    with (folder / "log").open("w+") as log:
        running = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log)
        seconds = seconds_to_finish(running, in_pauses)
    if running.returncode:
        sys.exit((folder / "log").read_text())
    tiles = len(np.load(folder / features, mmap_mode="r"))
    print(f"  {label:44} {tiles:6,} tiles in {seconds:5.1f} s: {tiles / seconds:7.1f} tiles/s", flush=True)
    return tiles / seconds


def seconds_to_finish(running: subprocess.Popen[bytes], in_pauses: Callable[[], None] | None) -> float:
    """A shared machine's speed drifts within a minute, so what a run is compared with takes turns with it."""
    start, paused = time.perf_counter(), 0.0
    while running.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            running.wait(TURN_S if in_pauses else None)
        if in_pauses:
            with suspended(running.pid):
                paused += timeit.timeit(in_pauses, number=1)
    return time.perf_counter() - start - paused


@contextmanager
def suspended(pid: int) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(psutil.NoSuchProcess):
            for process in (root := psutil.Process(pid), *root.children(recursive=True)):
                process.suspend()
                stack.callback(process.resume)
        yield


def ours(label: str, path: Path, *options: object, in_pauses: Callable[[], None] | None = None) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "slides.csv").write_text(f'path,site,label\n"{path}",a,b\n')
        command = [*OURS, "embed", "slides.csv", "--tiles", 0, "--out", "out", *options]
        return tiles_per_second(f"siteblind, {label}", command, Path(folder), "out/features.npy", in_pauses)


def peer(python: str, script: str, path: Path, name: str, arguments: dict[str, object]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [python, Path(__file__).with_name(script), path, name, json.dumps(arguments), "out.npy"]
        return tiles_per_second(script.removesuffix(".py"), command, Path(folder), "out.npy")


class EngineAlone:
    def __init__(self, repository: Path, name: str) -> None:
        self._engine, self._seconds = load_engine(name, graph_path(repository, contract.BACKBONE)), []
        self._tiles = np.resize(synthetic_tiles(224), (256, 224, 224, 3))
        self._engine.run(self._tiles[:32])

    def sample(self) -> None:
        self._seconds.append(timeit.timeit(lambda: self._engine.run(self._tiles), number=1))

    @property
    def tiles_per_second(self) -> float:
        return float(np.mean(np.divide(len(self._tiles), self._seconds)))


def compare(encoder: str, name: str, arguments: dict[str, object], options: argparse.Namespace) -> None:
    repository = cached_backbone_repository(export_backbone(encoder))
    path = slide(options.format, options.power, options.side * options.power // 40)
    engine = select_engine(repository, options.engine, [Sample(path)]).engine  # Warms the caches, as a first run does.
    print(f"\n{encoder} on {engine}, {path.name}")
    chosen = ["--encoder", encoder, "--engine", options.engine]
    alone = EngineAlone(repository, engine)
    speed = ours("starting its own server", path, *chosen, in_pauses=alone.sample)
    print(f"    {speed / alone.tiles_per_second:.1%} of the engine alone, at {alone.tiles_per_second:.1f} tiles/s")
    if options.alone:
        return
    with local_triton(repository, engine=options.engine) as triton:
        served = ours("on a running server", path, "--server", triton.address)
    peers = {"usual_loop.py": sys.executable, "lazyslide_run.py": options.lazyslide}
    for script, python in peers.items():
        if python:
            theirs = peer(
                str(Path(python).absolute()), script, path / "1.dcm" if path.is_dir() else path, name, arguments
            )
            print(f"    the two runs are {speed / theirs:.1f} and {served / theirs:.1f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lazyslide", help="the Python of an environment that has LazySlide")
    parser.add_argument("--alone", action="store_true", help="only the share of the engine's speed")
    parser.add_argument("--engine", default="auto")
    parser.add_argument("--format", choices=FORMATS, default=FORMATS[0])
    parser.add_argument("--power", type=int, choices=(20, 40), default=40)
    parser.add_argument("--side", type=int, default=16_384, help="of the slide, in pixels at 40x")
    options = parser.parse_args()
    for encoder, (name, arguments) in ENCODERS.items():
        compare(encoder, name, arguments, options)


if __name__ == "__main__":
    main()
