"""`siteblind validate`."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from siteblind.cli._options import HERE, Label, Mpp, Serving
from siteblind.cli._terminal import console, progress_bar, progress_bars
from siteblind.model.choices import NO_CALL_TEXT

if TYPE_CHECKING:
    from siteblind.scoring.runner import RunnerSettings
    from siteblind_training import SiteBlind
    from siteblind_training.embedding.sources import Sources
    from siteblind_training.validation.validate import Validation

MANY_UNFAMILIAR = 0.25


def validate(
    cohort: Path,
    /,
    *,
    out: Path,
    model: Path | None = None,
    features: Path | None = None,
    label: Label = None,
    mpp: Mpp = None,
    serving: Serving = HERE,
) -> None:
    """Measure a trained model on labelled slides of new patients, from one hospital or several.

    Args:
        cohort: CSV with the columns label and path or, with --features, label and slide; optionally patient and site.
        out: Folder for report.html, report.json and slides.csv.
        model: Model folder; by default the starter model.
        features: The slides' features, as for `train`. Without them, the slides are scored first.
    """
    from siteblind_deploy.server.own_triton import OwnTriton
    from siteblind_training import SiteBlind, open_features
    from siteblind_training.embedding.sources import list_sources
    from siteblind_training.validation.page import FILES, validation_output

    trained = SiteBlind.load(model) if model else SiteBlind.load()
    validation_output(out, [cohort, features]).require(FILES)
    if features:
        with open_features(cohort, features, False, label) as opened, progress_bar("Slides") as progress:
            validation = trained.validate(opened, progress=progress)
    else:
        runner = serving.settings(OwnTriton(model and model.absolute()))
        with serving.metrics():
            validation = _of_files(trained, list_sources(cohort, mpp, label), runner, out, mpp, label)
    validation.save(out)
    _summarise(validation, out)


def _of_files(
    trained: SiteBlind, sources: Sources, runner: RunnerSettings, out: Path, mpp: float | None, label: str | None
) -> Validation:
    from siteblind.cli._printer import Printer
    from siteblind_training.embedding.embed import EmbedSettings, temporary_features
    from siteblind_training.validation.slides import score_files
    from siteblind_training.validation.validate import validate_model

    if sources.are_patches:
        settings = EmbedSettings(mpp, tiling=trained.card_.tiling)
        with (
            progress_bar("Patches") as progress,
            temporary_features(sources.table, runner, settings, progress, label) as found,
        ):
            return trained.validate(found)
    with progress_bars() as bar_for:
        score = partial(score_files, trained.card_, sources, out / "results", runner, Printer(bar_for))
        return validate_model(trained.model_, sources.cohort, None, sources.table, score)


def _summarise(validation: Validation, out: Path) -> None:
    report = validation.report
    for truth, calls in (report.overall.calls or {}).items():
        console.print(
            f"Of {sum(dict(calls).values()):,} {truth} slides, {calls.positive:,} are called positive, "
            f"{calls.negative:,} negative, {calls.no_call:,} get no call, and {calls.failed:,} failed."
        )
    for cause, count in validation.slides.no_call[validation.slides.label != ""].value_counts().items():
        console.print(f"Slides that get no call, as {NO_CALL_TEXT[cause]}: {count:,}.")
    if not report.overall.calls and report.overall.unfamiliar > MANY_UNFAMILIAR * report.overall.slides.count:
        console.print(f"Slides that are unlike the model's training data: {report.overall.unfamiliar:,}.")
    for level, figures in (("slides", report.overall.slides), ("patients", report.overall.patients)):
        estimates = {"AUC": figures.auc, "sensitivity": figures.sensitivity, "specificity": figures.specificity}
        words = [
            "{} {:.3f} ({:.2f} to {:.2f})".format(name, each.value, *each.interval)
            if each
            else f"no {name}, as a class is absent"
            for name, each in estimates.items()
        ]
        console.print(
            f"{figures.count:,} {level}{f', for {report.positive}' if report.positive else ''}: {'; '.join(words)}."
        )
    if unnamed := [name or "rows without a site" for name, each in report.hospitals.items() if not each.profile]:
        console.print(f"No hospital's profile was used for: {', '.join(unnamed[:10])}{', ...' * (len(unnamed) > 10)}.")
    for cause, count in report.left_out.items():
        console.print(f"Slides with {'no score' if cause == 'not scored' else cause}: {count:,}.")
    console.print(f"Report: {out / 'report.html'}")
    if "not scored" in report.left_out:
        sys.exit(1)
