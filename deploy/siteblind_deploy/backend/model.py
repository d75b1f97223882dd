"""Loads a model instance from what Triton knows of it, and reports its engine to Prometheus."""

import ctypes
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from siteblind.triton import contract
from siteblind_deploy.backend.api import STRING_PARAMETER, Handle, TritonError, call, call_unchecked
from siteblind_deploy.backend.instance import ModelInstance

CONFIG_VERSION = GAUGE = 1
ABOUT_ENGINES = b"1 for the engine that serves, and for each that could not run or failed the parity gate"


def load_instance(handle: Handle) -> ModelInstance:
    model = call("TRITONBACKEND_ModelInstanceModel", handle)
    config, (_, folder) = _config(model), call("TRITONBACKEND_ModelRepository", model)
    parameters = {name: value["string_value"] for name, value in config["parameters"].items()}
    graph = Path(os.fsdecode(folder), str(call("TRITONBACKEND_ModelVersion", model)))
    device = call("TRITONBACKEND_ModelInstanceDeviceId", handle)
    instance = ModelInstance(parameters, config["input"][0]["name"], graph / contract.GRAPH_FILE, device)
    if config["name"] == contract.BACKBONE:
        rejected = parameters.get(contract.REJECTED_PARAMETER, "").split()
        _report_engines({instance.engine_name: "serving"} | dict.fromkeys(rejected, "rejected"))
    return instance


def _config(model: Handle) -> Any:
    message = call("TRITONBACKEND_ModelConfig", model, CONFIG_VERSION)
    text = ctypes.string_at(*call("TRITONSERVER_MessageSerializeToJson", message))
    call("TRITONSERVER_MessageDelete", message)
    return json.loads(text)


def _report_engines(states: dict[str, str]) -> None:
    """The gauges last as long as the server, so nothing is freed."""
    with suppress(TritonError):  # The server has no metrics.
        family = call("TRITONSERVER_MetricFamilyNew", GAUGE, b"siteblind_engine", ABOUT_ENGINES)
        for engine, state in states.items():
            labels = (ctypes.c_void_p * 2)(_label("engine", engine), _label("state", state))
            call("TRITONSERVER_MetricSet", call("TRITONSERVER_MetricNew", family, labels, len(labels)), 1)


def _label(name: str, value: str) -> Handle:
    return int(call_unchecked("TRITONSERVER_ParameterNew", name.encode(), STRING_PARAMETER, value.encode()))
