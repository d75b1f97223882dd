"""`siteblind score`."""

import sys
from pathlib import Path

from siteblind.cli._options import HERE, Engine, Mpp, Serving
from siteblind.cli._terminal import console, progress_bars
from siteblind.errors import SiteblindError
from siteblind.status import Status


def score(
    slides: list[Path],
    /,
    *,
    out: Path,
    model: Path | None = None,
    site: str | None = None,
    mpp: Mpp = None,
    mask: Path | None = None,
    overlap: float = 0,
    raw_features: bool = False,
    engine: Engine | None = None,
    serving: Serving = HERE,
) -> None:
    """Score slides, writing embeddings, probabilities and heatmaps.

    Args:
        slides: Slide files, folders to search, or one CSV with the column path, and any others such as site and mpp.
        out: Folder for the results.
        model: Model folder to serve for this run. Without this or --server, the starter model.
        site: The hospital that the slides come from, whose profile the model must have.
        mask: Where to score, in place of the tissue search: GeoJSON, a picture, or a folder with one for each slide.
        overlap: Share of a side by which tiles overlap, for a finer heatmap: 0.5 or 0.75. Scores do not change.
        raw_features: Also store the encoder's features, which still carry the hospital.
        engine: Engine of the local server; by default the fastest that passes the parity gate.
    """
    from siteblind.cli._printer import Printer
    from siteblind.scoring.arguments import steps_for
    from siteblind.scoring.folder_run import find_tasks, score_slides
    from siteblind.scoring.scorer import ScoreOptions
    from siteblind_deploy.server.own_triton import OwnTriton

    if serving.server and (model or engine):
        raise SiteblindError("A running server has its own model and engine; give --server without those options.")
    settings = serving.settings(OwnTriton(model and model.absolute(), engine=engine))
    options = ScoreOptions(mpp, mask, site=site, raw_features=raw_features, overlap=1 - 1 / steps_for(overlap))
    table = slides[0] if len(slides) == 1 and slides[0].suffix.lower() in (".csv", ".tsv") else None
    if table:
        from siteblind_training.embedding.sources import list_sources, scoring_tasks

        tasks = scoring_tasks(list_sources(table, mpp), options)
    else:
        tasks = find_tasks(slides, options)
    with serving.metrics(), progress_bars() as bar_for:
        records = score_slides(tasks, out, settings, Printer(bar_for), table)
    console.print(f"Results: {out / 'index.html'}")
    if any(record.status == Status.FAILED for scenes in records for record in scenes):
        sys.exit(1)
