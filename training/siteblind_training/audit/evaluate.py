"""From a cohort and its feature sets to an audit's report."""

import logging
import os
from pathlib import Path
from typing import Any

from siteblind.errors import CohortError
from siteblind.types import Progress, ignore_progress
from siteblind_training.adaptor.blind import BlindSettings
from siteblind_training.adaptor.hardware import run_all
from siteblind_training.audit.cross_validation import FOLDS, can_score
from siteblind_training.audit.experiments import Experiments, Key
from siteblind_training.audit.findings import Report
from siteblind_training.audit.joining import LARGE_PATIENTS, can_judge, find_tasks
from siteblind_training.audit.page import audit_output, report_files, write_report
from siteblind_training.cohort.confounding import require_separable
from siteblind_training.cohort.features import Features
from siteblind_training.cohort.kinds import require_one_kind
from siteblind_training.cohort.rows import Rows

log = logging.getLogger(__name__)

MIN_PATIENTS = 10
FEWEST_ROWS, MOST_ROWS = 100, 200_000
"""There is a limit because the neighbour search grows with the square of the rows."""


def evaluate_features(
    feature_sets: dict[str, Features],
    out: Path | None,
    settings: BlindSettings,
    max_rows: int,
    folds: int | None = None,
    progress: Progress = ignore_progress,
) -> Report:
    """Audit named feature sets of one cohort, and write the report into `out` if that is given."""
    if not FEWEST_ROWS <= max_rows <= MOST_ROWS:
        raise CohortError(f"`max_rows=` must lie between {FEWEST_ROWS} and {MOST_ROWS:,}.")
    sets = [Rows.of(features.cohort, features.values) for features in feature_sets.values()]
    require_separable(sets[0])
    for features in feature_sets.values():
        require_one_kind(features)
    samples = [rows.thinned(max_rows, settings.seed) for rows in sets]
    folds = folds or FOLDS
    _say_what_cannot_be_judged(samples[0], folds, next(iter(feature_sets.values())).table, settings.seed)
    plans = [
        Experiments(name, sample, settings, folds, find_tasks(features.cohort))
        for (name, features), sample in zip(feature_sets.items(), samples, strict=True)
    ]
    return _audit(plans, samples[0], len(sets[0]), folds, out, settings.seed, progress)


def _say_what_cannot_be_judged(rows: Rows, folds: int, table: Path | str, seed: int) -> None:
    needed = f"three hospitals of {LARGE_PATIENTS} patients or more"
    if rows.classes and (patients := rows.labelled().filtered().patients) < MIN_PATIENTS:
        raise CohortError(f"{table} has {patients} labelled patients; an audit needs at least {MIN_PATIENTS}.")
    if not rows.classes and not can_judge(rows):
        raise CohortError(f"{table} is too small to judge: without labels, an audit needs {needed}.")
    if not can_judge(rows):
        log.warning("The cohort is too small to judge profiles and new hospitals, which takes %s.", needed)
    if rows.classes and not can_score(rows.labelled(), folds, seed):
        log.warning(
            "The cohort is too small to judge the hospital, which takes about nine patients of one site and class."
        )


def _audit(
    plans: list[Experiments], sample: Rows, rows: int, folds: int, out: Path | None, seed: int, progress: Progress
) -> Report:
    if out:
        audit_output(out).require(report_files(out))
    jobs = {(index, key): job for index, plan in enumerate(plans) for key, job in plan.jobs().items()}
    results: list[dict[Key, Any]] = [{} for _ in plans]
    for (index, key), result in zip(jobs, run_all(list(jobs.values()), progress), strict=True):
        results[index][key] = result
    conclusions = [plan.conclude(found) for plan, found in zip(plans, results, strict=True)]
    report = Report(
        rows=rows,
        filtered=not sample.kept.all(),
        rows_used=len(sample),
        patients=sample.patients,
        classes=sample.with_unknown_class().classes,
        sites=sample.sites,
        patient_counts=sample.with_unknown_class().patient_counts().tolist(),
        folds=folds,
        seed=seed,
        feature_sets=[findings for findings, _ in conclusions],
    )
    if out:
        write_report(out, report, [pictures for _, pictures in conclusions])
    return report


def feature_set_names(files: list[Path]) -> list[str]:
    """Name each file by the part of its path that tells it apart. `embed`'s files are named by their folder."""
    paths = [file.absolute().parent if file.stem == "features" else file.absolute().with_suffix("") for file in files]
    common = os.path.commonpath([path.parent for path in paths])
    return [os.path.relpath(path, common) for path in paths]
