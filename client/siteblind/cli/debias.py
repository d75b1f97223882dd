"""`siteblind debias`."""

from pathlib import Path

from siteblind.cli._terminal import console, progress_bar


def debias(cohort: Path, /, *, features: Path, model: Path, out: Path) -> None:
    """Turn features that you have into debiased embeddings. A second run does only what is missing.

    Args:
        cohort: CSV with the columns slide and site. A row without a site takes the path for an unnamed hospital.
        features: NumPy file with one row for each row of the cohort, or a folder of TRIDENT, CLAM or STAMP files.
        model: Model folder.
        out: NumPy file for a matrix, or a folder for a folder.
    """
    from siteblind_training.debias import debias_features

    with progress_bar("Debiasing") as progress:
        debias_features(cohort, features, model, out, progress)
    console.print(f"Wrote {out}.")
