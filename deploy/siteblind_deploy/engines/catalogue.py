"""Which engines exist, and which this machine can run. A runtime is imported only when it is used."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from siteblind.aliases import Floats
from siteblind.files import file_sha256, short_digest
from siteblind.triton.contract import INT8_FILE, main_file

REFERENCE = "onnxruntime-cpu"
"""Plain fp32, against which the others are judged."""


class Engine(Protocol):
    def run(self, batch: NDArray[Any]) -> dict[str, Floats]:
        """Feed the graph's one input; return its outputs by name."""


def available_engines(graph: Path | None = None) -> list[str]:
    engines = [REFERENCE]
    if has_gpu():
        from siteblind_deploy.engines.onnx_runtime import has_cuda

        engines += ["onnxruntime-cuda"] * has_cuda()
        if find_spec("torch"):
            engines += ["pytorch-bf16", "pytorch-fp8"] + ["tensorrt-fp16"] * bool(find_spec("tensorrt"))
    if find_spec("openvino"):
        engines.append("openvino-fp32")
        if {"avx512_bf16", "amx_bf16"} & set(cpu_description().split()):
            engines.append("openvino-bf16")
        if graph and (graph.parent / INT8_FILE).exists():
            engines.append("openvino-int8")
    return engines


def has_gpu() -> bool:
    is_there = Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists()
    return is_there and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


def cpu_description() -> str:
    """The processor's model and features."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return " ".join(sorted({line for line in lines if line.startswith(("model name", "flags"))}))


def graph_digest(graph: Path) -> str:
    return short_digest(*map(file_sha256, sorted(graph.iterdir()) if graph.is_dir() else [graph]))


def load_engine(name: str, graph: Path, device: int = 0) -> Engine:
    runtime, _, variant = name.partition("-")
    if runtime == "openvino":
        from siteblind_deploy.engines.open_vino import OpenVinoEngine

        return OpenVinoEngine(graph.parent / INT8_FILE if variant == "int8" else main_file(graph), precision=variant)
    if runtime == "pytorch":
        import torch

        from siteblind_deploy.engines.py_torch import pytorch_engine

        return pytorch_engine(graph, variant, torch.device("cuda", device))
    if runtime == "tensorrt":
        from siteblind_deploy.engines.tensor_rt import tensorrt_engine

        return tensorrt_engine(graph, device)
    from siteblind_deploy.engines.onnx_runtime import OnnxRuntimeEngine

    return OnnxRuntimeEngine(main_file(graph), cuda_device=device if variant == "cuda" else None)
