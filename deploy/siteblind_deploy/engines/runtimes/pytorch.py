"""PyTorch on the GPU: bf16 or FP8, with fused attention, compiled."""

import os
from pathlib import Path

import torch
from torch import Tensor, nn

from siteblind._util.cache import cache_root
from siteblind.triton import contract
from siteblind.triton.repository import read_encoder_card
from siteblind_deploy.engines.gpu_runner import GpuRunner
from siteblind_training.encoders.lookup import encoder_of
from siteblind_training.encoders.network import load_backbone

FP8_ALIGNMENT = 16


def load(graph: Path, variant: str, device: int) -> GpuRunner:
    return pytorch_engine(graph, variant, torch.device("cuda", device))


def pytorch_engine(graph: Path, precision: str, device: torch.device, chunk: int | None = None) -> GpuRunner:
    """Builds the network from its weights: those kept beside the graph, or else the hub's."""
    card, folder = read_encoder_card(graph.parents[2]), graph.with_name(contract.WEIGHTS_FOLDER)
    network = load_backbone(encoder_of(card, folder if folder.is_dir() else None))
    for module in network.modules():
        if switch := getattr(module, "set_attn_implementation", None):  # timm's attention is fused as it is.
            switch("sdpa")
        if isinstance(module, nn.Linear | nn.Conv2d):
            module.bfloat16()
    network.to(device)
    if precision == "fp8":
        _to_fp8(network)

    def forward(tiles: Tensor) -> Tensor:
        # Autocast keeps norms and the residual stream in fp32. Its cache of cast weights cannot be captured.
        with torch.autocast(device.type, torch.bfloat16, cache_enabled=False):
            features: Tensor = network(tiles)
        return features

    if device.type != "cuda":
        return GpuRunner(forward, card.input_px, device, chunk)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache_root() / "inductor")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # There are few kernels, and workers would outlive the compiling.
    torch.backends.cudnn.benchmark = True
    return GpuRunner(torch.compile(forward, dynamic=False), card.input_px, device, chunk)


def _to_fp8(network: nn.Module) -> None:
    """Each token and each output gets a scale of its own, so that no tile's result depends on its batch."""
    from torchao.float8.inference import Float8MMConfig
    from torchao.quantization import Float8DynamicActivationFloat8WeightConfig, PerRow, quantize_

    def fits(module: nn.Module, name: str) -> bool:
        return isinstance(module, nn.Linear) and not any(side % FP8_ALIGNMENT for side in module.weight.shape)

    config = Float8DynamicActivationFloat8WeightConfig(
        granularity=PerRow(), mm_config=Float8MMConfig(use_fast_accum=True)
    )
    quantize_(network, config, fits)
    for layer in (each for name, each in network.named_modules() if fits(each, name)):
        # Autocast does not see into torchao's weights, and its kernels give only bf16.
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16())
