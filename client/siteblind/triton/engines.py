"""The one description of each engine, for the command line, the export, the server and the client."""

from dataclasses import dataclass

from siteblind.triton.contract import HALF_GRAPH_FILE, WEIGHTS_FOLDER


@dataclass(frozen=True)
class EngineSpec:
    """An engine is named RUNTIME-VARIANT, and `siteblind_deploy.engines.runtimes.RUNTIME` loads it."""

    name: str
    packages: tuple[str, ...]
    on_gpu: bool = False
    cpu_flags: tuple[str, ...] = ()
    """The processor must have one of these features."""
    onnx_provider: str | None = None
    exported_file: str | None = None
    """An export adds this file for the engine. Such an engine compiles where it serves, so others stand in for it."""
    is_quantised: bool = False
    """Such an engine has little room under the parity gate, so it must pass on real tissue as well."""

    @property
    def device(self) -> str:
        return "gpu" if self.on_gpu else "cpu"

    @property
    def runtime(self) -> str:
        return self.name.partition("-")[0]


REFERENCE = "onnxruntime-cpu"
"""The other engines are judged against this one, which computes in plain fp32."""

ENGINES = (
    EngineSpec("pytorch-fp8", ("torch", "torchao"), on_gpu=True, exported_file=WEIGHTS_FOLDER, is_quantised=True),
    EngineSpec("tensorrt-fp16", ("torch", "tensorrt"), on_gpu=True, exported_file=HALF_GRAPH_FILE),
    EngineSpec("pytorch-bf16", ("torch",), on_gpu=True, exported_file=WEIGHTS_FOLDER),
    EngineSpec("onnxruntime-cuda", ("onnxruntime",), on_gpu=True, onnx_provider="CUDAExecutionProvider"),
    EngineSpec("openvino-int8", ("openvino",), cpu_flags=("avx512_vnni", "avx_vnni", "amx_int8"), is_quantised=True),
    EngineSpec("openvino-bf16", ("openvino",), cpu_flags=("avx512_bf16", "amx_bf16")),
    EngineSpec("openvino-fp32", ("openvino",)),
    EngineSpec(REFERENCE, ("onnxruntime",)),
)
"""The fastest come first. The order is fixed, because replicas that timed them could each choose another."""
GPU_ENGINES = tuple(spec.name for spec in ENGINES if spec.on_gpu)
ENGINE_CHOICES = ("auto", *sorted({name for spec in ENGINES for name in (spec.device, spec.runtime, spec.name)}))


def engines_named(choice: str) -> list[EngineSpec]:
    """Return the engine of that name, or all engines of that runtime or kind of device."""
    return [spec for spec in ENGINES if choice in ("auto", spec.name, spec.runtime, spec.device)]
