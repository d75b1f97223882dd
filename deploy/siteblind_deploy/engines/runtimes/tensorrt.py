"""TensorRT. A plan fits one kind of GPU and one release, so it is built where it is served, and cached."""

from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from siteblind._util.cache import cached_folder
from siteblind._util.files import contents_digest, short_digest
from siteblind.errors import ModelError
from siteblind.triton import contract
from siteblind_deploy.engines.gpu_runner import GpuRunner
from siteblind_training.export.half_precision import write_half_precision

PLAN_FILE = "model.plan"


def build_plan(trt: Any, graph: Path, configure: Any = lambda config: None) -> bytes:
    """Return a plan in the precision that `graph` states, since TensorRT has no setting for it."""
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network()
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(contract.main_file(graph))):
        raise ModelError(f"TensorRT cannot parse the graph ({parser.get_error(0)})")
    tile = tuple(network.get_input(0).shape)[1:]
    profile, config = builder.create_optimization_profile(), builder.create_builder_config()
    profile.set_shape(contract.TILES, (1, *tile), (contract.gpu_chunk(tile[0]), *tile), (contract.MAX_BATCH, *tile))
    config.add_optimization_profile(profile)
    configure(config)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise ModelError("TensorRT cannot build a plan")
    return bytes(plan)


def cached_plan(graph: Path, device: int = 0) -> Path:
    trt = import_module("tensorrt")
    torch.cuda.set_device(device)

    def build(folder: Path) -> None:
        half = graph.with_name(contract.HALF_GRAPH_FILE)
        if not half.exists():
            write_half_precision(graph, half := folder / contract.HALF_GRAPH_FILE)
        (folder / PLAN_FILE).write_bytes(build_plan(trt, half))

    exported = [contents_digest(each) for each in (graph, graph.with_name(contract.HALF_GRAPH_FILE)) if each.exists()]
    return (
        cached_folder("plans", short_digest(exported, trt.__version__, torch.cuda.get_device_name(device)), build)
        / PLAN_FILE
    )


def load(graph: Path, variant: str, device: int) -> GpuRunner:
    trt, gpu = import_module("tensorrt"), torch.device("cuda", device)
    runtime = trt.Runtime(trt.Logger(trt.Logger.ERROR))
    engine = runtime.deserialize_cuda_engine(cached_plan(graph, device).read_bytes())
    context, width = engine.create_execution_context(), engine.get_tensor_shape(contract.FEATURES)[1]
    chunk = contract.gpu_chunk(input_px := engine.get_tensor_shape(contract.TILES)[1])
    outputs = {name: torch.empty(chunk, width, device=gpu) for name in (contract.FEATURES, contract.ADAPTOR_INPUT)}

    def forward(tiles: Tensor, _owners: object = (runtime, engine)) -> Tensor:  # They must outlive the context.
        context.set_input_shape(contract.TILES, tuple(tiles.shape))
        for name, tensor in {contract.TILES: tiles, **outputs}.items():
            context.set_tensor_address(name, tensor.data_ptr())
        if not context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise ModelError("TensorRT cannot run the plan")
        return outputs[contract.FEATURES]

    return GpuRunner(forward, input_px, gpu)
