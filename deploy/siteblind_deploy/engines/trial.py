"""Runs tiles through one engine, in a process of its own so that a crash costs only that engine."""

import os
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import numpy as np

import siteblind_training
from siteblind._util.cache import cached_folder
from siteblind._util.files import contents_digest, file_sha256, memory_file, short_digest
from siteblind.errors import ModelError
from siteblind.triton.contract import FEATURES, HALF_GRAPH_FILE, INT8_FILE
from siteblind.triton.engines import ENGINES
from siteblind.types import Floats, Pixels
from siteblind_deploy.engines.loading import cpu_description, load_engine
from siteblind_deploy.supervisor import last_line, scratch_folder, supervised

RESULT_FILE = "features.npy"
PACKAGES = (
    *("numpy", "opencv-python-headless", "onnx", "onnxruntime-gpu"),
    *("safetensors", "timm", "torchvision", "transformers", "triton"),  # PyTorch's engines build the network anew.
    *(name for spec in ENGINES for name in spec.packages),
)
SOURCES = (
    Path(__file__).parent,
    *(Path(siteblind_training.__file__).with_name(name) for name in ("encoders", "export")),
)
DRIVER = Path("/proc/driver/nvidia")


class Trials:
    """Runs the trials of one backbone, and caches them while the graph, the machine and the software stay the same."""

    def __init__(self, graph: Path, input_px: int) -> None:
        self._graph, self._input_px = graph.absolute(), input_px
        weights = [
            contents_digest(each)
            for each in (graph, graph.with_name(HALF_GRAPH_FILE), (graph.parent / INT8_FILE).parent)
            if each.exists()
        ]
        self.key = short_digest(weights, _machine(), _software())

    def of(self, engine: str) -> Floats:
        """Return the features of drawn tiles."""
        folder = cached_folder("trials", f"{self.key}-{engine}", lambda staged: self._run(engine, staged / RESULT_FILE))
        return np.asarray(np.load(folder / RESULT_FILE))

    def on(self, engine: str, tiles: Pixels) -> Floats:
        """Return the features of real tiles. Both pass through a file that exists only in memory."""
        with os.fdopen(memory_file(), "w+b") as file:
            np.save(file, tiles)
            file.flush()
            self._run(engine, shared := Path(f"/proc/{os.getpid()}/fd/{file.fileno()}"))
            return np.asarray(np.load(shared))

    def _run(self, engine: str, file: Path) -> None:
        command = [sys.executable, "-P", "-m", __name__, engine, str(self._graph), str(self._input_px), str(file)]
        with scratch_folder() as scratch, tempfile.TemporaryFile() as log, supervised(command, scratch, log) as process:
            if process.wait():
                log.seek(0)
                cause = last_line(log.read().decode(errors="replace"))
                raise ModelError(f"{engine} cannot run the backbone ({cause or 'it crashed'})")


def _machine() -> object:
    gpus, driver = sorted(map(str, DRIVER.glob("gpus/*"))), [each.read_bytes() for each in DRIVER.glob("version")]
    return cpu_description(), os.environ.get("CUDA_VISIBLE_DEVICES"), gpus, driver


def _software() -> object:
    versions = [(name, found.version) for name in PACKAGES for found in metadata.distributions(name=name)]
    return sorted(set(versions)), [file_sha256(path) for folder in SOURCES for path in sorted(folder.rglob("*.py"))]


def _try(name: str, graph: Path, input_px: int, file: Path) -> None:
    """Replace the tiles in `file` with their features. If there is no such file, tiles are drawn."""
    from siteblind_deploy.engines.synthetic_tiles import synthetic_tiles  # Cached trials need no OpenCV.

    features = load_engine(name, graph).run(np.load(file) if file.exists() else synthetic_tiles(input_px))[FEATURES]
    with file.open("wb") as stream:
        np.save(stream, features)


if __name__ == "__main__":
    _try(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
