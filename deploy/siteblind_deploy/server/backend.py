"""Runs inside Triton: serves an ONNX model on the engine that its config names."""

import ctypes
import json
import os
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from siteblind.triton.contract import (
    BACKBONE,
    ENGINE_PARAMETER,
    GRAPH_FILE,
    INSTANCE_PARAMETER,
    PROFILES_PARAMETER,
    REJECTED_PARAMETER,
    SITE,
)
from siteblind.triton.engines import GPU_ENGINES, REFERENCE
from siteblind.types import Floats, Integers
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
        self._profiles = int(parameters.get(PROFILES_PARAMETER, 0))
        self._is_on_gpu, self._has_answered = engine in GPU_ENGINES, False
        self._input = config["input"][0]["name"]
        self._engine = load_engine(engine, graph, int(args["model_instance_device_id"]))

    def execute(self, requests: list[Any]) -> list[Any]:
        refusals = list(map(self._refusal, requests))
        accepted = [request for request, refusal in zip(requests, refusals, strict=True) if refusal is None]
        answers = iter(self._answer(accepted) if accepted else ())
        return [next(answers) if refusal is None else triton.InferenceResponse(error=refusal) for refusal in refusals]

    def _refusal(self, request: Any) -> Any:
        named = json.loads(request.parameters() or "{}").get(INSTANCE_PARAMETER)
        if named and self._instance and named != self._instance:
            return triton.TritonError("meant for an earlier start of this server", triton.TritonError.UNAVAILABLE)
        if self._profiles and not 0 <= (sites := _sites(request, 1)).min() <= sites.max() <= self._profiles:
            return triton.TritonError(f"{SITE} must lie between 0 and {self._profiles}", triton.TritonError.INVALID_ARG)
        return None

    def _answer(self, requests: list[Any]) -> list[Any]:
        # DLPack in both directions: under NumPy 2, `as_numpy` and `Tensor(name, array)` are silently wrong.
        parts = [np.from_dlpack(triton.get_input_tensor_by_name(request, self._input)) for request in requests]
        more = {SITE: np.concatenate(list(map(_sites, requests, map(len, parts))))} if self._profiles else {}
        try:
            outputs = self._engine.run(parts[0] if len(parts) == 1 else np.concatenate(parts), **more)
        except Exception:
            if self._is_on_gpu and self._has_answered:  # A CUDA fault lasts. Ending has the watchdog stop the server.
                traceback.print_exc()
                os._exit(1)
            raise
        self._has_answered = True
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


def _sites(request: Any, rows: int) -> Integers:
    given = triton.get_input_tensor_by_name(request, SITE)
    return np.zeros((rows, 1), np.int32) if given is None else np.asarray(np.from_dlpack(given), np.int32)


def _tensor(name: str, values: Floats) -> Any:
    capsule = values.__dlpack__()
    tensor = triton.Tensor.from_dlpack(name, capsule)
    # Triton marks the capsule as consumed with a name that is not DLPack's, on which NumPy's destructor crashes.
    ctypes.pythonapi.PyCapsule_SetName(ctypes.py_object(capsule), CONSUMED)
    return tensor
