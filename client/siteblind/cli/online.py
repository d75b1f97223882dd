"""`score` and `serve`."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from siteblind.cli.serving_options import HERE, Serving, model_repository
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
    mpp: float | None = None,
    mask: Path | None = None,
    raw_features: bool = False,
    engine: contract.EngineChoice | None = None,
    serving: Serving = HERE,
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
    mpp
        Micrometres per pixel, in place of what the files state.
    mask
        Where to score, in place of the search for tissue: GeoJSON, a picture, or a folder with one for each slide.
    raw_features
        Also store the encoder's features, which still carry the hospital.
    engine
        Engine of the local server; by default the fastest that passes the parity gate.
    """
    from siteblind import metrics
    from siteblind.cli.terminal import console, progress_bars, show_log
    from siteblind.folder_run import FolderRun
    from siteblind.results.folder import ResultFolder
    from siteblind.scoring import Scorer
    from siteblind.slides.discovery import find_slides

    show_log()
    if serving.server and (model or engine):
        raise SiteblindError("A running server has its own model and engine; give --server without those options.")
    paths, failures = find_slides(slides, besides=mask), 0
    if mask and not mask.exists():
        raise SiteblindError(f"There is no mask {mask}; check the path.")
    if mask and not mask.is_dir() and len(paths) > 1:
        raise SiteblindError("--mask must be a file for a single slide, or a folder with a mask for each.")
    folder = ResultFolder(out)
    with (
        metrics.exported(serving.metrics_host, serving.metrics_port),
        serving.workplace(partial(model_repository, model and model.absolute()), engine) as workplace,
    ):
        scorer = Scorer(workplace)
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
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    tls_client_ca: Path | None = None,
    insecure: bool = False,
) -> None:
    """Run Triton until stopped.

    Parameters
    ----------
    repository
        Folder written by `export`; by default the starter model.
    engine
        Engine to use; by default the fastest that passes the parity gate.
    host
        Address to listen on. Beyond loopback, that takes TLS or --insecure.
    grpc_port
        Port for clients.
    metrics_port
        Port for Prometheus.
    tls_cert
        Certificate with which to serve gRPC over TLS.
    tls_key
        Its key.
    tls_client_ca
        Let in only clients with a certificate from this authority.
    insecure
        Allow unencrypted traffic beyond loopback.
    """
    from siteblind.cli.terminal import console, show_log
    from siteblind.listening import require_protection
    from siteblind.tls import Tls
    from siteblind_deploy.server import local_triton
    from siteblind_training.export.repository import cached_repository, restore_backbone

    show_log()
    tls = Tls(tls_client_ca, tls_cert, tls_key) if tls_cert or tls_key or tls_client_ca else None
    require_protection(host, tls, insecure)
    repository = repository or cached_repository()
    restore_backbone(repository)
    with local_triton(
        repository,
        engine=engine,
        host=host,
        grpc_port=grpc_port,
        metrics_port=metrics_port,
        shared=True,
        tls=tls,
        insecure=insecure,
    ) as triton:
        console.print(f"Ready at {triton.address} on {triton.engine}; metrics at http://{host}:{metrics_port}/metrics")
        triton.wait()


def _describe(record: "SlideRecord") -> str:
    flag = "".join(f"; {fault}: {count:,}" for fault, count in record.dropped.items())
    if record.probabilities:
        scores = ", ".join(f"{name} {value:.3f}" for name, value in record.probabilities.items())
        flag += "; unlike the model's training data" if record.unfamiliar else ""
        return f"{record.name}: {scores} (tiles: {record.tiles:,}{flag})"
    return f"{record.name}: failed. {record.error}" if record.error else f"{record.name}: no tissue{flag}"
