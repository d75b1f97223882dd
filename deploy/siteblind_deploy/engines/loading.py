"""Finds the engines that this machine can run, and loads them. A runtime is imported only when it is used."""

import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from siteblind.triton.engines import ENGINES
from siteblind.types import Floats


class Engine(Protocol):
    def run(self, batch: NDArray[Any]) -> dict[str, Floats]:
        """Feed the graph's first input; return its outputs by name."""


def available_engines() -> list[str]:
    flags = set(cpu_description().split())
    return [
        spec.name
        for spec in ENGINES
        if all(map(find_spec, spec.packages))
        and (has_gpu() or not spec.on_gpu)
        and (not spec.cpu_flags or flags.intersection(spec.cpu_flags))
        and (not spec.onnx_provider or spec.onnx_provider in import_module("onnxruntime").get_available_providers())
    ]


def load_engine(name: str, graph: Path, device: int = 0) -> Engine:
    runtime, _, variant = name.partition("-")
    engine: Engine = import_module(f"{__package__}.runtimes.{runtime}").load(graph, variant, device)
    return engine


def has_gpu() -> bool:
    is_there = Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists()
    return is_there and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


def cpu_description() -> str:
    """Return the processor's model and features as text."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return " ".join(sorted({line for line in lines if line.startswith(("model name", "flags"))}))
