"""ONNX Runtime, on the CPU or with CUDA."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from siteblind._util.concurrency import usable_cores
from siteblind.errors import ModelError
from siteblind.triton.contract import main_file
from siteblind.types import Floats

CUDA = "CUDAExecutionProvider"


def load(graph: Path, variant: str, device: int) -> OnnxRuntimeEngine:
    return OnnxRuntimeEngine(main_file(graph), cuda_device=device if variant == "cuda" else None)


class OnnxRuntimeEngine:
    def __init__(self, graph: Path, cuda_device: int | None = None) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = usable_cores()
        # Idle threads would otherwise spin on the cores that the reader and the other model need.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.log_severity_level = 3  # It would warn that the adaptor's `site` has a default.
        providers: list[Any] = ["CPUExecutionProvider"]
        if cuda_device is not None:
            onnxruntime.preload_dlls()  # Finds CUDA and cuDNN where pip put them.
            providers.insert(0, (CUDA, {"device_id": cuda_device, "cudnn_conv_algo_search": "HEURISTIC"}))
        self._session = onnxruntime.InferenceSession(graph.resolve(), options, providers=providers)
        if cuda_device is not None and CUDA not in self._session.get_providers():
            raise ModelError("ONNX Runtime could not use CUDA; check the driver and the CUDA libraries.")
        # On a CPU a large batch is slower, because its activations fall out of the cache.
        self._tiles_at_once = 2 * usable_cores() if cuda_device is None else sys.maxsize
        self._input = self._session.get_inputs()[0].name
        self._outputs = [output.name for output in self._session.get_outputs()]

    def run(self, batch: NDArray[Any], **more: NDArray[Any]) -> dict[str, Floats]:
        """`more` has further inputs of the adaptor, whose batch is never split."""
        step = self._tiles_at_once if batch.ndim > 2 else len(batch)
        parts = [
            self._session.run(self._outputs, {self._input: batch[at : at + step], **more})
            for at in range(0, len(batch), step)
        ]
        return {name: np.concatenate([part[index] for part in parts]) for index, name in enumerate(self._outputs)}
