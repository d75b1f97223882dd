"""`siteblind evaluate`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from siteblind.cli._options import Cohort, Label
from siteblind.cli._terminal import console, progress_bar


def evaluate(
    cohort: Cohort,
    /,
    *,
    features: Annotated[list[Path], Parameter(consume_multiple=True)],
    out: Path,
    label: Label = None,
    max_rows: int = 10_000,
    folds: Annotated[int | None, Parameter(validator=validators.Number(gte=2, lte=10))] = None,
    width: int | None = None,
    steps: int | None = None,
    seed: int = 0,
) -> None:
    """Audit how much hospital each method leaves, and how much disease it keeps.

    Args:
        features: One NumPy file or folder of HDF5 files for each feature set to compare.
        out: Folder for report.html, report.json and the figures.
        max_rows: Rows to use at most, drawn evenly from the slides.
        folds: Of the cross-validation; by default three. The paper takes five.
        width: Columns of our embedding, as for `train`.
        steps: Steps of adversarial training, as for `train`.
        seed: Seed of all randomness.
    """
    from siteblind_training import SiteBlind, open_features
    from siteblind_training.audit.evaluate import feature_set_names

    with ExitStack() as stack, progress_bar("Experiments") as progress:
        opened = [stack.enter_context(open_features(cohort, each, label=label)) for each in features]
        sets, method = (
            dict(zip(feature_set_names(features), opened, strict=True)),
            SiteBlind(width=width, steps=steps, seed=seed),
        )
        report = method.audit(sets, out=out, max_rows=max_rows, folds=folds, progress=progress)
    for feature_set in report.feature_sets:
        console.print(f"{feature_set.name}: {feature_set.verdict}")
    console.print(f"Report: {out / 'report.html'}")
