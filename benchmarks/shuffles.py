"""Each disease AUC that `train`, `validate` and `evaluate` report, under labels that mean nothing."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from siteblind.types import Floats
from siteblind_training import SiteBlind, open_features

HOSPITALS, PATIENTS, TILES, STEPS = 4, 20, 6, 20
IDS = ["site", "slide", "patient"]

type Found = Iterator[tuple[str, float | None, tuple[float, float] | None]]


def shuffled(cohort: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Draw patients of the largest hospitals, half of them new, and deal two labels evenly in each hospital."""
    largest = cohort.groupby("site").patient.nunique().nlargest(HOSPITALS).index
    people = cohort[cohort.site.isin(largest)].drop_duplicates("patient").groupby("site")
    drawn = people.sample(2 * PATIENTS, random_state=seed).set_index("patient")
    number = drawn.groupby("site").cumcount()
    rows = cohort[cohort.patient.isin(drawn.index)].groupby("patient").head(TILES)
    return rows.assign(label=rows.patient.map(number % 2), is_new=rows.patient.map(number >= PATIENTS))


def figures(rows: pd.DataFrame, values: Floats, seed: int) -> Found:
    seen, new = rows[~rows.is_new], rows[rows.is_new]
    model = SiteBlind(steps=STEPS, seed=seed).fit(values[seen.index], seen.label, **seen[IDS])
    for name, interval in model.card_.held_out.intervals.items():
        yield f"train, {name}", getattr(model.card_.held_out, name), interval
    overall = model.validate(values[new.index], new.label, **new[IDS]).report.overall
    for level, auc in (("slides", overall.slides.auc), ("patients", overall.patients.auc)):
        assert auc
        yield f"validate, {level}", auc.value, auc.interval
    (audit,) = model.audit(values[seen.index], seen.label, **seen[IDS]).feature_sets
    for method, found in audit.methods.items():
        for name in ("disease", "disease_head", "disease_probe_auc"):
            if figure := found.figures.get(name):
                yield f"evaluate, {method}, {name}", figure.mean, figure.interval
        yield f"evaluate, {method}, left out", float(np.mean([each.auc or 0 for each in found.left_out])), None
    for method, profile in (audit.profiles or {}).items():
        yield f"evaluate, {method}, transfer", profile.tasks["label"].transfer, None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path, help=f"It needs {HOSPITALS} hospitals of {2 * PATIENTS} patients.")
    parser.add_argument("features", type=Path)
    parser.add_argument("--shuffles", type=int, default=20)
    options = parser.parse_args()
    with open_features(options.cohort, options.features) as features:
        cohort = features.cohort.reset_index(drop=True)
        found = [
            (name, auc, np.nan if interval is None else float(interval[0] <= 0.5 <= interval[1]))
            for seed in range(options.shuffles)
            for name, auc, interval in figures(shuffled(cohort, seed), features.values, seed)
        ]
    by_name = pd.DataFrame(found, columns=["figure", "auc", "covers"]).groupby("figure", sort=False)
    print(by_name.agg(mean=("auc", "mean"), covering=("covers", "sum"), of=("covers", "count")).round(3).to_string())


if __name__ == "__main__":
    main()
