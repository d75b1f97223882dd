"""OpenVINO on the CPU."""

from pathlib import Path
from typing import Any

import numpy as np
import openvino
from numpy.typing import NDArray

from siteblind.aliases import Floats
from siteblind.files import cache_root

PRECISIONS = {"fp32": "f32", "bf16": "bf16", "int8": "f32"}
"""For an int8 graph, of what is left unquantised."""


class OpenVinoEngine:
    """Runs tiles one at a time on parallel streams.

    A single tile's activations stay in the core's cache, and its result cannot depend on its neighbours in a batch.
    """

    def __init__(self, graph: Path, precision: str) -> None:
        settings = {
            "PERFORMANCE_HINT": "THROUGHPUT",
            "INFERENCE_PRECISION_HINT": PRECISIONS[precision],
            "ENABLE_CPU_PINNING": False,  # The reader shares these cores.
            "CACHE_DIR": str(cache_root() / "openvino"),
        }
        core = openvino.Core()
        model = core.read_model(graph.resolve())
        names = [name for output in model.outputs for name in output.names]
        shape = model.input().partial_shape
        shape[0] = 1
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
        for index in range(len(batch)):
            self._queue.start_async(batch[index : index + 1], (outputs, index))
        self._queue.wait_all()
        return outputs

    @staticmethod
    def _collect(request: Any, destination: tuple[dict[str, Floats], int]) -> None:
        outputs, index = destination
        for name, values in outputs.items():
            values[index] = request.get_tensor(name).data[0]
