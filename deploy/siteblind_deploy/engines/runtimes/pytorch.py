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

FP8 = torch.float8_e4m3fn
FP8_ALIGNMENT = 16


class Fp8Linear(nn.Module):
    """Each token and each output gets a scale of its own, so that no tile's result depends on its batch."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight, scale = _quantised(linear.weight)
        self.weight, self.scale = nn.Buffer(weight), nn.Buffer(scale.T.contiguous())
        self.bias = linear.bias

    def forward(self, values: Tensor) -> Tensor:
        rows, scale = _quantised(values.flatten(0, -2))
        product = torch._scaled_mm(rows, self.weight.T, scale, self.scale, out_dtype=torch.bfloat16)
        return (product if self.bias is None else product + self.bias.bfloat16()).view(*values.shape[:-1], -1)


def load(graph: Path, variant: str, device: int) -> GpuRunner:
    return pytorch_engine(graph, variant, torch.device("cuda", device))


def pytorch_engine(graph: Path, precision: str, device: torch.device, chunk: int = contract.GPU_CHUNK) -> GpuRunner:
    """Builds the network from its weights: those kept beside the graph, or else the hub's."""
    card, folder = read_encoder_card(graph.parents[2]), graph.with_name(contract.WEIGHTS_FOLDER)
    network = load_backbone(encoder_of(card, folder if folder.is_dir() else None))
    for module in network.modules():
        if switch := getattr(module, "set_attn_implementation", None):  # timm's attention is fused as it is.
            switch("sdpa")
    _lower_precision(network, precision)
    network.to(device)

    def forward(tiles: Tensor) -> Tensor:
        # Autocast keeps norms and the residual stream in fp32. Its cache of cast weights cannot be captured.
        with torch.autocast(device.type, torch.bfloat16, cache_enabled=False):
            features: Tensor = network(tiles)
        return features

    if device.type != "cuda":
        return GpuRunner(forward, card.input_px, device, chunk)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache_root() / "inductor")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Triton's embedded Python cannot start copies of itself.
    torch.backends.cudnn.benchmark = True
    return GpuRunner(torch.compile(forward, dynamic=False), card.input_px, device, chunk)


def _lower_precision(module: nn.Module, precision: str) -> None:
    for name, child in module.named_children():
        if (
            precision == "fp8"
            and isinstance(child, nn.Linear)
            and not any(side % FP8_ALIGNMENT for side in child.weight.shape)
        ):
            setattr(module, name, Fp8Linear(child))
        elif isinstance(child, nn.Linear | nn.Conv2d):
            child.bfloat16()
        else:
            _lower_precision(child, precision)


def _quantised(rows: Tensor) -> tuple[Tensor, Tensor]:
    scale = rows.float().abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / torch.finfo(FP8).max
    return (rows / scale).to(FP8), scale
