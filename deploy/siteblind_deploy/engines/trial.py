"""Runs the probe through one engine, in a process of its own so that a crash costs only that engine."""

import os
import sys
import tempfile
import time
import timeit
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np

from siteblind._util.cache import cached_folder
from siteblind._util.concurrency import usable_cores
from siteblind._util.files import contents_digest, file_sha256, short_digest
from siteblind.errors import ModelError
from siteblind.triton.contract import FEATURES, HALF_GRAPH_FILE, INT8_FILE, MAX_BATCH
from siteblind.triton.engines import ENGINES, GPU_ENGINES
from siteblind.types import Floats
from siteblind_deploy.engines.loading import cpu_description, load_engine
from siteblind_deploy.supervisor import scratch_folder, supervised

RESULT_FILE = "trial.npz"
ROUNDS = 4
PACKAGES = ("numpy", "opencv-python-headless", "onnxruntime-gpu", *(name for spec in ENGINES for name in spec.packages))


@dataclass(frozen=True)
class Trial:
    features: Floats
    tiles_per_second: float


class Trials:
    """Runs the trials of one backbone, and caches them while the graph, the machine and the software stay the same."""

    def __init__(self, graph: Path, input_px: int) -> None:
        self._graph, self._input_px = graph.absolute(), input_px
        versions = [found.version for name in dict.fromkeys(PACKAGES) for found in metadata.distributions(name=name)]
        code = [file_sha256(path) for path in sorted(Path(__file__).parent.rglob("*.py"))]
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES"), sorted(map(str, Path("/proc/driver/nvidia/gpus").glob("*")))
        weights = [
            contents_digest(each)
            for each in (graph, graph.with_name(HALF_GRAPH_FILE), (graph.parent / INT8_FILE).parent)
            if each.exists()
        ]
        self._key = short_digest(weights, cpu_description(), usable_cores(), gpus, versions, code)

    def of(self, engine: str) -> Trial:
        folder = cached_folder("trials", f"{self._key}-{engine}", lambda staged: self._run(engine, staged))
        with np.load(folder / RESULT_FILE) as stored:
            return Trial(stored["features"], float(stored["tiles_per_second"]))

    def _run(self, engine: str, folder: Path) -> None:
        command = [sys.executable, "-P", "-m", __name__, engine, str(self._graph), str(self._input_px), str(folder)]
        with scratch_folder() as scratch, tempfile.TemporaryFile() as log, supervised(command, scratch, log) as process:
            if process.wait():
                log.seek(0)
                last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise ModelError(f"{engine} cannot run the backbone ({last_line[:300] or 'it crashed'})")


def _measure(name: str, graph: Path, input_px: int, folder: Path) -> None:
    from siteblind_deploy.engines.synthetic_tiles import synthetic_tiles  # Cached trials need no OpenCV.

    engine = load_engine(name, graph)
    features, speeds = [], []
    for tiles in np.array_split(synthetic_tiles(input_px), ROUNDS):
        start = time.perf_counter()
        features.append(engine.run(tiles)[FEATURES])
        speeds.append(len(tiles) / (time.perf_counter() - start))
    if name in GPU_ENGINES:  # A few tiles say nothing of a GPU's speed.
        full = np.resize(tiles, (MAX_BATCH, *tiles.shape[1:]))
        speeds = [MAX_BATCH / min(timeit.repeat(lambda: engine.run(full), number=1, repeat=ROUNDS))]
    # The best round, which is neither the warm-up nor one that something else disturbed.
    np.savez(folder / RESULT_FILE, features=np.concatenate(features), tiles_per_second=max(speeds))


if __name__ == "__main__":
    _measure(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
