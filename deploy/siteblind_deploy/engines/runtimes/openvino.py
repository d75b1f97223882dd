"""OpenVINO on the CPU."""

from pathlib import Path
from typing import Any

import numpy as np
import openvino
from numpy.typing import NDArray

from siteblind._util.cache import cache_root
from siteblind.triton.contract import CPU_CHUNK, main_file
from siteblind.types import Floats
from siteblind_deploy.engines.int8 import int8_graph

PRECISIONS = {"fp32": "f32", "bf16": "bf16"}


def load(graph: Path, variant: str, device: int) -> OpenVinoEngine:
    if variant != "int8":
        return OpenVinoEngine(main_file(graph), PRECISIONS[variant])
    has_bf16 = "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return OpenVinoEngine(int8_graph(graph), "bf16" if has_bf16 else "f32")  # This is for the layers that stay wide.


class OpenVinoEngine:
    """Runs chunks of one size on parallel streams.

    With one size there is one set of kernels, so a tile's result does not depend on how requests were merged.
    """

    def __init__(self, graph: Path, precision: str) -> None:
        settings = {
            "PERFORMANCE_HINT": "THROUGHPUT",
            "INFERENCE_PRECISION_HINT": precision,
            "ENABLE_CPU_PINNING": False,  # The reader shares these cores.
            "CACHE_DIR": str(cache_root() / "openvino"),
        }
        core = openvino.Core()
        model = core.read_model(graph.resolve())
        names = [name for output in model.outputs for name in output.names]
        shape = model.input().partial_shape
        shape[0] = CPU_CHUNK
        model.reshape(shape)
        compiled = core.compile_model(model, "CPU", settings)
        self._widths = {name: compiled.output(name).shape[1] for name in names}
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
