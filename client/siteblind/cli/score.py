"""`siteblind score`."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from siteblind.cli._options import HERE, Engine, Mpp, Serving
from siteblind.cli._terminal import console, progress_bars, with_flags
from siteblind.errors import SiteblindError, SlideError
from siteblind.status import Status

if TYPE_CHECKING:
    from siteblind.model.card import ModelCard
    from siteblind.results.record import SlideRecord
    from siteblind.types import Progress


def score(
    slides: list[Path],
    /,
    *,
    out: Path,
    model: Path | None = None,
    site: str | None = None,
    mpp: Mpp = None,
    mask: Path | None = None,
    raw_features: bool = False,
    engine: Engine | None = None,
    serving: Serving = HERE,
) -> None:
    """Score slides, writing embeddings, probabilities and heatmaps.

    Args:
        slides: Slide files, folders to search, or one CSV with the column path, and optionally site, mpp and mask.
        out: Folder for the results.
        model: Model folder to serve for this run. Without this or --server, the starter model.
        site: The hospital that the slides come from, whose profile the model must have.
        mask: Where to score, in place of the tissue search: GeoJSON, a picture, or a folder with one for each slide.
        raw_features: Also store the encoder's features, which still carry the hospital.
        engine: Engine of the local server; by default the fastest that passes the parity gate.
    """
    from siteblind.scoring.folder_run import find_tasks, score_slides
    from siteblind.scoring.scorer import ScoreOptions
    from siteblind_deploy.server.own_triton import OwnTriton

    if serving.server and (model or engine):
        raise SiteblindError("A running server has its own model and engine; give --server without those options.")
    settings = serving.settings(OwnTriton(model and model.absolute(), engine=engine))
    options = ScoreOptions(mpp, mask, site=site, raw_features=raw_features)
    if len(slides) == 1 and slides[0].suffix.lower() in (".csv", ".tsv"):
        from siteblind_training.embedding.sources import scoring_tasks

        tasks = scoring_tasks(slides[0], options)
    else:
        tasks = find_tasks(slides, options)
    with serving.metrics(), progress_bars() as bar_for:
        failures = score_slides(tasks, out, settings, _Printer(bar_for))
    console.print(f"Results: {out / 'index.html'}")
    if failures:
        sys.exit(1)


class _Printer:
    def __init__(self, bar_for: Callable[[str], AbstractContextManager["Progress"]]) -> None:
        self.progress_of = bar_for

    def started(self, card: "ModelCard", engine: str) -> None:
        console.print(f"Model {card.name} on {engine}. {card.notice}")

    def finished(self, record: "SlideRecord", is_new: bool) -> None:
        console.print(_describe(record) + ("" if is_new else ", from an earlier run"))

    def explain(self, error: SlideError) -> str:
        return with_flags(str(error))


def _describe(record: "SlideRecord") -> str:
    flag = "".join(f"; {fault}: {count:,}" for fault, count in record.dropped.items())
    if record.status == Status.SCORED:
        scores = ", ".join(f"{name} {value:.3f}" for name, value in record.probabilities.items()) or "embedded"
        flag += "; unlike the model's training data" if record.unfamiliar else ""
        coverage = f", with {record.coverage}" if record.coverage else ""
        return f"{record.name}: {scores} (tiles: {record.tiles:,}{coverage}{flag})"
    return f"{record.name}: failed. {record.error}" if record.error else f"{record.name}: no tissue{flag}"
