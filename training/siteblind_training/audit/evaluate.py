"""From a cohort and its feature sets to an audit's report."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from siteblind.errors import CohortError
from siteblind.types import Progress, ignore_progress
from siteblind_training.adaptor.blind import BlindSettings
from siteblind_training.adaptor.hardware import run_all
from siteblind_training.audit.cross_validation import FOLDS, fold_count
from siteblind_training.audit.experiments import Experiments, Key
from siteblind_training.audit.findings import Report
from siteblind_training.audit.page import write_report
from siteblind_training.cohort.confounding import require_separable
from siteblind_training.cohort.features import open_features
from siteblind_training.cohort.rows import Rows

MIN_PATIENTS = 2 * FOLDS
FEWEST_ROWS, MOST_ROWS = 100, 200_000
"""There is a limit because the neighbour search grows with the square of the rows."""


def evaluate_features(
    table: Path,
    feature_files: list[Path],
    out: Path,
    settings: BlindSettings,
    max_rows: int,
    folds: int | None = None,
    progress: Progress = ignore_progress,
) -> Report:
    if not FEWEST_ROWS <= max_rows <= MOST_ROWS:
        raise CohortError(f"`max_rows=` must lie between {FEWEST_ROWS} and {MOST_ROWS:,}.")
    with ExitStack() as stack:
        opened = [stack.enter_context(open_features(table, file)) for file in feature_files]
        sets = [Rows.of(features.cohort, features.values) for features in opened]
        require_separable(sets[0])
        settings.width_for(len(sets[0].classes))
        samples = [rows.thinned(max_rows, settings.seed) for rows in sets]
        if (patients := samples[0].filtered().patients) < MIN_PATIENTS:
            raise CohortError(f"{table} has {patients} patients; an audit needs at least {MIN_PATIENTS}.")
        folds = folds or fold_count(samples[0], settings.seed)
        return _audit(samples, _names(feature_files), len(sets[0]), folds, out, settings, progress)


def _audit(
    sets: list[Rows], names: list[str], rows: int, folds: int, out: Path, settings: BlindSettings, progress: Progress
) -> Report:
    out.mkdir(parents=True, exist_ok=True)
    plans = [Experiments(name, sample, settings, folds) for name, sample in zip(names, sets, strict=True)]
    jobs = {(index, key): job for index, plan in enumerate(plans) for key, job in plan.jobs().items()}
    results: list[dict[Key, Any]] = [{} for _ in plans]
    progress(0, len(jobs))
    for done, ((index, key), result) in enumerate(zip(jobs, run_all(list(jobs.values())), strict=True), 1):
        results[index][key] = result
        progress(done, len(jobs))
    conclusions = list(map(Experiments.conclude, plans, results))
    report = Report(
        rows=rows,
        filtered=not sets[0].kept.all(),
        rows_used=len(sets[0]),
        patients=sets[0].patients,
        classes=sets[0].classes,
        sites=sets[0].sites,
        patient_counts=sets[0].patient_counts().tolist(),
        folds=folds,
        seed=settings.seed,
        feature_sets=[findings for findings, _ in conclusions],
    )
    write_report(out, report, [pictures for _, pictures in conclusions])
    return report


def _names(files: list[Path]) -> list[str]:
    """Name each file by the part of its path that tells it apart. `embed`'s files are named by their folder."""
    paths = [file.absolute().parent if file.stem == "features" else file.absolute().with_suffix("") for file in files]
    common = os.path.commonpath([path.parent for path in paths])
    return [os.path.relpath(path, common) for path in paths]
