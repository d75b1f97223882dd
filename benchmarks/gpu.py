"""ViT-L/16 with random weights, which need no download: each stage alone, then whole runs beside the usual loop."""

import argparse
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import timm
import torch
from safetensors.torch import save_file

from benchmarks.slides import FOLDER, slide
from benchmarks.stages import transport
from benchmarks.whole_runs import ours, peer
from siteblind.model.card import Tiling
from siteblind.tiler.job import Batching, TileBatch, TilingJob
from siteblind.tiler.pool import TilerPool
from siteblind.triton import contract
from siteblind.triton.repository import graph_path
from siteblind_deploy import local_triton
from siteblind_deploy.engines.loading import load_engine
from siteblind_deploy.engines.runtimes.pytorch import pytorch_engine
from siteblind_training.export.backbone import export_backbone
from siteblind_training.export.repository import cached_backbone_repository
from tests.support.idle_model import idle_repository, idle_triton

ENCODER, NETWORK, ARGUMENTS, INPUT_PX = "uni", "vit_large_patch16_224", {"init_values": 1e-5}, 224


def random_weights() -> Path:
    folder = FOLDER / NETWORK
    if not (folder / "model.safetensors").exists():
        folder.mkdir(parents=True, exist_ok=True)
        save_file(timm.create_model(NETWORK, num_classes=0, **ARGUMENTS).state_dict(), folder / "model.safetensors")
    return folder


def reader_speed(path: Path) -> float:
    job, batching = TilingJob(path, Tiling(mpp=0.5, tile_px=256)), Batching(INPUT_PX, contract.gpu_chunk(INPUT_PX))
    with closing(TilerPool()) as tilers:
        start = time.perf_counter()
        tiles = sum(len(answer.coords) for answer in tilers.run(job, batching) if isinstance(answer, TileBatch))
        return tiles / (time.perf_counter() - start)


def engine_speeds(repository: Path, engine: str) -> dict[str, float]:
    graph = graph_path(repository, contract.BACKBONE)
    if torch.cuda.is_available():
        return load_engine(engine, graph).stage_speeds()
    return pytorch_engine(graph, "bf16", torch.device("cpu"), chunk=2).stage_speeds(rounds=1)


def main() -> None:
    on_gpu, parser = torch.cuda.is_available(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="pytorch-bf16" if on_gpu else "onnxruntime-cpu")
    parser.add_argument("--side", type=int, default=81_920 if on_gpu else 2048, help="of the 40x slide, in pixels")
    options = parser.parse_args()
    print("On", torch.cuda.get_device_name() if on_gpu else "a CPU, as a rehearsal")
    path, weights = slide("svs-jpeg", 40, options.side), random_weights()
    repository = cached_backbone_repository(export_backbone(ENCODER, weights))
    with tempfile.TemporaryDirectory() as folder, idle_triton(idle_repository(Path(folder))) as idle:
        transport(idle.address)
    print("\nThe other stages, tiles/s")
    for stage, speed in {"reader": reader_speed(path), **engine_speeds(repository, options.engine)}.items():
        print(f"  {stage:14} {speed:6.0f}", flush=True)
    with local_triton(repository, engine=options.engine) as triton:
        print(f"\nWhole runs on {triton.engine}, which has passed the gate")
        served = ours("on a running server", path, "--server", triton.address)
    alone = ours("starting its own server", path, "--encoder", ENCODER, "--weights", weights, "--engine", triton.engine)
    usual = peer(sys.executable, "usual_loop.py", path, NETWORK, ARGUMENTS)
    print(f"    the two runs are {served / usual:.1f} and {alone / usual:.1f} times as fast")


if __name__ == "__main__":
    main()
