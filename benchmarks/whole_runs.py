"""From slide file to features as whole processes, beside the peers: the same slide, encoder and tiles."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import timm
from safetensors.torch import save_file

from benchmarks.slides import FOLDER, FORMATS, slide
from siteblind.triton import contract
from siteblind.triton.repository import graph_path
from siteblind_deploy import local_triton
from siteblind_deploy.engines.catalogue import load_engine
from siteblind_deploy.engines.probe import probe_tiles
from siteblind_deploy.engines.selection import select_engine
from siteblind_training.export.backbone import export_backbone
from siteblind_training.export.repository import cached_backbone_repository

ON_CPU = {
    "resnet50": ("resnet50.tv_in1k", {"pretrained": True}),
    "dinov2-small": ("vit_small_patch14_dinov2.lvd142m", {"pretrained": True, "img_size": 224}),
}
ON_GPU = {"uni": ("vit_large_patch16_224", {"init_values": 1e-5})}
OURS = [sys.executable, "-c", "from siteblind.cli.app import main; main()"]


def tiles_per_second(label: str, command: list[object], folder: Path, features: str) -> float:
    start = time.perf_counter()
    finished = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if finished.returncode:
        sys.exit(finished.stderr)
    tiles = len(np.load(folder / features, mmap_mode="r"))
    print(f"  {label:44} {tiles:6,} tiles in {seconds:5.1f} s: {tiles / seconds:7.1f} tiles/s", flush=True)
    return tiles / seconds


def ours(label: str, path: Path, *options: object) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "slides.csv").write_text(f'path,site,label\n"{path}",a,b\n')
        command = [*OURS, "embed", "slides.csv", "--tiles", 0, "--out", "out", *options]
        return tiles_per_second(f"siteblind, {label}", command, Path(folder), "out/features.npy")


def peer(python: str, script: str, path: Path, name: str, arguments: dict[str, object]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [python, Path(__file__).with_name(script), path, name, json.dumps(arguments), "out.npy"]
        return tiles_per_second(script.removesuffix(".py"), command, Path(folder), "out.npy")


def engine_alone(repository: Path, name: str) -> float:
    engine = load_engine(name, graph_path(repository, contract.BACKBONE))
    tiles = np.resize(probe_tiles(224), (2048 if name in contract.GPU_ENGINES else 256, 224, 224, 3))
    engine.run(tiles[:32])
    start = time.perf_counter()
    engine.run(tiles)
    return len(tiles) / (time.perf_counter() - start)


def random_weights(name: str, arguments: dict[str, object]) -> Path:
    folder = FOLDER / name
    if not (folder / "model.safetensors").exists():
        folder.mkdir(parents=True, exist_ok=True)
        save_file(timm.create_model(name, num_classes=0, **arguments).state_dict(), folder / "model.safetensors")
    return folder


def compare(encoder: str, name: str, arguments: dict[str, object], options: argparse.Namespace) -> None:
    weights = random_weights(name, arguments) if options.gpu else None
    repository = cached_backbone_repository(export_backbone(encoder, weights))
    engine = select_engine(repository, options.engine).engine  # Warms the caches, as a user's first run does.
    path = slide(
        options.format, options.power, options.side or (81_920 if options.gpu else 16_384) * options.power // 40
    )
    print(f"\n{encoder} on {engine}, {path.name}")
    chosen = ["--encoder", encoder, "--engine", options.engine, *(["--weights", weights] if weights else [])]
    speed = ours("starting its own server", path, *chosen)
    with local_triton(repository, engine=options.engine) as triton:
        served = ours("on a running server", path, "--server", triton.address)
    alone = engine_alone(repository, engine)
    print(f"  engine alone {alone:.1f} tiles/s; the two runs reach {speed / alone:.0%} and {served / alone:.0%}")
    peers = {"usual_loop.py": sys.executable, "lazyslide_run.py": options.lazyslide}
    for script, python in peers.items():
        if python and not options.alone:
            theirs = peer(
                str(Path(python).absolute()), script, path / "1.dcm" if path.is_dir() else path, name, arguments
            )
            print(f"    the two runs are {speed / theirs:.1f} and {served / theirs:.1f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lazyslide", help="the Python of an environment that has LazySlide")
    parser.add_argument("--gpu", action="store_true", help="ViT-L/16 with random weights, on a larger slide")
    parser.add_argument("--alone", action="store_true", help="without the peers")
    parser.add_argument("--engine")
    parser.add_argument("--format", choices=FORMATS, default=FORMATS[0])
    parser.add_argument("--power", type=int, choices=(20, 40), default=40)
    parser.add_argument("--side", type=int, help="of the slide, in pixels")
    options = parser.parse_args()
    options.engine = options.engine or ("pytorch-bf16" if options.gpu else "auto")
    for encoder, (name, arguments) in (ON_GPU if options.gpu else ON_CPU).items():
        compare(encoder, name, arguments, options)


if __name__ == "__main__":
    main()
