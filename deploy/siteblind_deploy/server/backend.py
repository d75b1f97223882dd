"""Runs inside Triton: serves an ONNX model on the engine that its config names."""

import ctypes
import json
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from siteblind.triton.contract import BACKBONE, ENGINE_PARAMETER, GRAPH_FILE, INSTANCE_PARAMETER, REJECTED_PARAMETER
from siteblind.triton.engines import REFERENCE
from siteblind.types import Floats
from siteblind_deploy.engines.loading import load_engine

CONSUMED = b"used_dltensor"


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        parameters = {name: value["string_value"] for name, value in config["parameters"].items()}
        engine = parameters.get(ENGINE_PARAMETER, REFERENCE)
        if config["name"] == BACKBONE:
            self._report(
                {engine: "serving"} | dict.fromkeys(parameters.get(REJECTED_PARAMETER, "").split(), "rejected")
            )
        graph = Path(args["model_repository"], args["model_version"], GRAPH_FILE)
        self._instance = parameters.get(INSTANCE_PARAMETER)
        self._input = config["input"][0]["name"]
        self._engine = load_engine(engine, graph, int(args["model_instance_device_id"]))

    def execute(self, requests: list[Any]) -> list[Any]:
        is_ours = [self._is_for_this_instance(request) for request in requests]
        answers = iter(self._answer(list(compress(requests, is_ours))) if any(is_ours) else ())
        refusal = triton.TritonError("meant for an earlier start of this server", triton.TritonError.UNAVAILABLE)
        return [next(answers) if ours else triton.InferenceResponse(error=refusal) for ours in is_ours]

    def _is_for_this_instance(self, request: Any) -> bool:
        named = json.loads(request.parameters() or "{}").get(INSTANCE_PARAMETER)
        return not (named and self._instance) or named == self._instance

    def _answer(self, requests: list[Any]) -> list[Any]:
        # DLPack in both directions: under NumPy 2, `as_numpy` and `Tensor(name, array)` are silently wrong.
        parts = [np.from_dlpack(triton.get_input_tensor_by_name(request, self._input)) for request in requests]
        outputs = self._engine.run(parts[0] if len(parts) == 1 else np.concatenate(parts))
        ends = np.cumsum([len(part) for part in parts])
        return [
            triton.InferenceResponse([_tensor(name, values[end - len(part) : end]) for name, values in outputs.items()])
            for part, end in zip(parts, ends, strict=True)
        ]

    def _report(self, states: dict[str, str]) -> None:
        with suppress(triton.TritonModelException):  # Raised if the server has its metrics off.
            about = "1 for the engine that serves, and for each that could not run or failed the parity gate"
            self._family = triton.MetricFamily("siteblind_engine", about, triton.MetricFamily.GAUGE)
            self._gauges = [self._family.Metric({"engine": name, "state": state}) for name, state in states.items()]
            for gauge in self._gauges:
                gauge.set(1)


def _tensor(name: str, values: Floats) -> Any:
    capsule = values.__dlpack__()
    tensor = triton.Tensor.from_dlpack(name, capsule)
    # Triton marks the capsule as consumed with a name that is not DLPack's, on which NumPy's destructor crashes.
    ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(capsule), CONSUMED)
    return tensor
