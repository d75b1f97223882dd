"""OpenVINO on the CPU."""

import threading
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import openvino
from cachetools import cached
from numpy.typing import NDArray

from siteblind._util.cache import cache_root
from siteblind.triton.contract import CPU_CHUNK, main_file
from siteblind.types import Floats
from siteblind_deploy.engines.int8 import int8_graph

PRECISIONS = {"fp32": "f32", "bf16": "bf16"}


def load(graph: Path, variant: str, device: int) -> OpenVinoEngine:
    return OpenVinoEngine(_compiled(graph, variant, graph.stat().st_mtime_ns))


@cached(WeakValueDictionary(), condition=threading.Condition())
def _compiled(graph: Path, variant: str, modified: int) -> Any:
    """A server's instances share one compiled model, for as long as any of them holds it.

    `modified` only keys the cache, so that a graph that was replaced is compiled again.
    """
    core = openvino.Core()
    settings = {"PERFORMANCE_HINT": "THROUGHPUT", "ENABLE_CPU_PINNING": False}  # The reader shares these cores.
    if variant == "int8":
        has_bf16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        file, precision = int8_graph(graph), "bf16" if has_bf16 else "f32"  # This is for the layers that stay wide.
        # Only int8 is slow to compile. For the others, a cache would hold all weights again to save little.
        settings["CACHE_DIR"] = str(cache_root() / "openvino")
    else:
        file, precision = main_file(graph), PRECISIONS[variant]
    model = core.read_model(file.resolve())
    shape = model.input().partial_shape
    shape[0] = CPU_CHUNK
    model.reshape(shape)
    return core.compile_model(model, "CPU", settings | {"INFERENCE_PRECISION_HINT": precision})


class OpenVinoEngine:
    """Runs chunks of one size on parallel streams.

    With one size there is one set of kernels, so a tile's result does not depend on how requests were merged.
    """

    def __init__(self, compiled: Any) -> None:
        self._compiled = compiled
        self._widths = {name: output.shape[1] for output in compiled.outputs for name in output.names}
        self._queue = openvino.AsyncInferQueue(compiled)
        self._queue.set_callback(self._collect)

    def run(self, batch: NDArray[Any]) -> dict[str, Floats]:
        # NaN, so that a tile that was somehow skipped cannot pass for a result.
        outputs: dict[str, Floats] = {
            name: np.full((len(batch), width), np.nan, np.float32) for name, width in self._widths.items()
        }
        for start in range(0, len(batch), CPU_CHUNK):
            chunk = batch[start : start + CPU_CHUNK]
            full = chunk if len(chunk) == CPU_CHUNK else np.resize(chunk, (CPU_CHUNK, *chunk.shape[1:]))
            self._queue.start_async(full, (outputs, slice(start, start + len(chunk))))
        self._queue.wait_all()
        return outputs

    @staticmethod
    def _collect(request: Any, destination: tuple[dict[str, Floats], slice]) -> None:
        outputs, rows = destination
        for name, values in outputs.items():
            values[rows] = request.get_tensor(name).data[: rows.stop - rows.start]
