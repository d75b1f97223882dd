"""`score` and `serve`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from siteblind.errors import SiteblindError
from siteblind.triton import contract

if TYPE_CHECKING:
    from siteblind.results.record import SlideRecord


def score(
    slides: list[Path],
    /,
    *,
    out: Path,
    model: Path | None = None,
    server: str | None = None,
    mpp: float | None = None,
    mask: Path | None = None,
    raw_features: bool = False,
    engine: contract.EngineChoice | None = None,
) -> None:
    """Score slides, writing embeddings, probabilities and heatmaps.

    Parameters
    ----------
    slides
        Slide files, or folders to search.
    out
        Folder for the results.
    model
        Model folder to serve for this run. Without this or --server, the starter model.
    server
        HOST:PORT of a running Triton.
    mpp
        Micrometres per pixel, in place of what the files state.
    mask
        Where to score, in place of the search for tissue: GeoJSON, a picture, or a folder with one for each slide.
    raw_features
        Also store the encoder's features, which still carry the hospital.
    engine
        Engine of the local server; by default the fastest that passes the parity gate.
    """
    from siteblind.cli.terminal import console, progress_bars, show_log
    from siteblind.folder_run import FolderRun
    from siteblind.results.folder import ResultFolder
    from siteblind.scoring import Scorer
    from siteblind.slides.discovery import find_slides

    show_log()
    if server and (model or engine):
        raise SiteblindError("A running server has its own model and engine; give --server without those options.")
    paths, failures = find_slides(slides, besides=mask), 0
    if mask and not mask.is_dir() and (len(paths) > 1 or not mask.exists()):
        raise SiteblindError("--mask must be a file for a single slide, or a folder with a mask for each.")
    folder = ResultFolder(out)
    with _address(server, model, engine) as address, Scorer(address) as scorer:
        console.print(f"Model {scorer.card.name} on {scorer.engine}. {scorer.card.notice}")
        with progress_bars() as bar_for:
            for record, is_new in FolderRun(scorer, folder, bar_for, mpp, mask, raw_features).score(paths):
                console.print(_describe(record) + ("" if is_new else ", from an earlier run"))
                failures += record.status == "failed"
    console.print(f"Results: {out / 'index.html'}")
    if failures:
        sys.exit(1)


def serve(
    repository: Path | None = None,
    /,
    *,
    engine: contract.EngineChoice | None = None,
    host: str = contract.LOOPBACK,
    grpc_port: int = contract.GRPC_PORT,
    metrics_port: int = contract.METRICS_PORT,
) -> None:
    """Run Triton until stopped.

    Parameters
    ----------
    repository
        Folder written by `export`; by default the starter model.
    engine
        Engine to use; by default the fastest that passes the parity gate.
    host
        Address to listen on. Traffic is not encrypted.
    grpc_port
        Port for clients.
    metrics_port
        Port for Prometheus.
    """
    from siteblind.cli.terminal import console, show_log
    from siteblind_deploy.server import local_triton
    from siteblind_training.export.repository import cached_repository, restore_backbone

    show_log()
    repository = repository or cached_repository()
    restore_backbone(repository)
    with local_triton(
        repository, engine=engine, host=host, grpc_port=grpc_port, metrics_port=metrics_port, shared=True
    ) as triton:
        console.print(f"Ready at {triton.address} on {triton.engine}; metrics at http://{host}:{metrics_port}/metrics")
        triton.wait()


@contextmanager
def _address(server: str | None, model: Path | None, engine: contract.EngineChoice | None) -> Iterator[str]:
    if server:
        yield server
        return
    from siteblind_deploy.installation import triton_binary
    from siteblind_deploy.server import local_triton
    from siteblind_training.export.repository import cached_repository

    triton_binary()  # A client-only install learns of --server before it is told what else it lacks.
    with local_triton(cached_repository(model), engine=engine) as triton:
        yield triton.address


def _describe(record: "SlideRecord") -> str:
    flag = "".join(f"; {fault}: {count:,}" for fault, count in record.dropped.items())
    if record.probabilities:
        scores = ", ".join(f"{name} {value:.3f}" for name, value in record.probabilities.items())
        flag += "; unlike the model's training data" if record.unfamiliar else ""
        return f"{record.name}: {scores} (tiles: {record.tiles:,}{flag})"
    return f"{record.name}: failed. {record.error}" if record.error else f"{record.name}: no tissue{flag}"
