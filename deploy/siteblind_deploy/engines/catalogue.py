"""Which engines exist, and which this machine can run. A runtime is imported only when it is used."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from siteblind.aliases import Floats
from siteblind.triton.contract import GRAPH_FILE

REFERENCE = "onnxruntime-cpu"
"""Plain fp32, against which the others are judged."""
GPU_ENGINES = ("onnxruntime-cuda",)


class Engine(Protocol):
    def run(self, batch: NDArray[Any]) -> dict[str, Floats]:
        """Feed the graph's one input; return its outputs by name."""


def available_engines() -> list[str]:
    from siteblind_deploy.engines.onnx_runtime import has_cuda

    engines = [REFERENCE]
    if has_cuda():
        engines.append("onnxruntime-cuda")
    if find_spec("openvino"):
        engines.append("openvino-fp32")
        if {"avx512_bf16", "amx_bf16"} & set(cpu_description().split()):
            engines.append("openvino-bf16")
    return engines


def cpu_description() -> str:
    """The processor's model and features."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return " ".join(sorted({line for line in lines if line.startswith(("model name", "flags"))}))


def load_engine(name: str, graph: Path, device: int = 0) -> Engine:
    graph = graph / GRAPH_FILE if graph.is_dir() else graph
    runtime, _, variant = name.partition("-")
    if runtime == "openvino":
        from siteblind_deploy.engines.open_vino import OpenVinoEngine

        return OpenVinoEngine(graph, precision=variant)
    from siteblind_deploy.engines.onnx_runtime import OnnxRuntimeEngine

    return OnnxRuntimeEngine(graph, cuda_device=device if variant == "cuda" else None)
