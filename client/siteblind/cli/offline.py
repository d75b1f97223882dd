"""`train`, `evaluate` and `export`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from siteblind.errors import SiteblindError
from siteblind.triton import contract


def train(
    cohort: Path,
    /,
    *,
    features: Path,
    out: Path,
    method: Literal["blind", "paper"] = "blind",
    width: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    name: str | None = None,
    notice: str = "For research; not for diagnosis.",
    licence: str | None = None,
    encoder: str | None = None,
    weights: Path | None = None,
    tile_px: int | None = None,
    tile_mpp: float | None = None,
) -> None:
    """Fit an adaptor and write its model folder.

    Parameters
    ----------
    cohort
        CSV with the columns slide, site and label, and optionally patient.
    features
        NumPy file with one row for each row of the cohort, or a folder of TRIDENT or CLAM HDF5 files.
    out
        Folder for adaptor.onnx and card.json.
    method
        How to remove the hospital: our method, or the paper's recipe exactly.
    width
        Columns of the embedding; by default 30 more than there are classes. Wider keeps more, and leaks more.
    steps
        Steps of adversarial training.
    seed
        Seed of all randomness.
    name
        The model's name in results; by default the folder's.
    notice
        Terms or credits that every result repeats.
    licence
        The model's licence, for its card; by default the encoder's.
    encoder
        The encoder that made the features, if `embed` did not. Serving needs it, with the next three.
    weights
        Folder with the encoder's files, in place of the hub.
    tile_px
        Side of the tiles that the features were made from.
    tile_mpp
        Micrometres per pixel of those tiles.
    """
    from siteblind.card import checked_tiling
    from siteblind.cli.terminal import console, show_log
    from siteblind_training.adaptor.methods import choose_settings
    from siteblind_training.export.backbone import export_backbone
    from siteblind_training.train import About, train_model

    show_log()
    settings = choose_settings(method, width, steps, seed)
    if (tile_px is None) != (tile_mpp is None) or (encoder and tile_px is None):
        raise SiteblindError("Give --tile-px and --tile-mpp together, and with --encoder: a scale is never guessed.")
    tiling = checked_tiling(tile_mpp, tile_px) if tile_px is not None and tile_mpp is not None else None
    about = About(
        name or out.resolve().name, notice, licence, export_backbone(encoder, weights).card if encoder else None, tiling
    )
    card = train_model(cohort, features, out, settings, about)
    console.print(f"Wrote {out}, a model of {', '.join(card.classes)}.")
    held_out = card.held_out
    for what, raw, ours in (
        ("Hospital", held_out.site_auc_raw, held_out.site_auc),
        ("Disease", held_out.disease_auc_raw, held_out.disease_auc),
    ):
        if raw is not None and ours is not None:
            console.print(
                f"{what} AUC on {held_out.patients:,} held-out patients: {ours:.3f} (raw features {raw:.3f})."
            )


def evaluate(
    cohort: Path,
    /,
    *,
    features: Annotated[list[Path], Parameter(consume_multiple=True)],
    out: Path,
    max_rows: int = 10_000,
    folds: Annotated[int | None, Parameter(validator=validators.Number(gte=2, lte=10))] = None,
    width: int | None = None,
    steps: int | None = None,
    seed: int = 0,
) -> None:
    """Audit how much hospital each method leaves, and how much disease it keeps.

    Parameters
    ----------
    cohort
        CSV with the columns slide, site and label, and optionally patient.
    features
        One NumPy file or folder of HDF5 files for each feature set to compare.
    out
        Folder for report.html, report.json and the figures.
    max_rows
        Rows to use at most, drawn evenly from the slides.
    folds
        Of the cross-validation; by default five, or three where five would be too small to judge the hospital.
    width
        Columns of our embedding, as for `train`.
    steps
        Steps of adversarial training, as for `train`.
    seed
        Seed of all randomness.
    """
    from siteblind.cli.terminal import console, progress_bar
    from siteblind_training.adaptor.methods import blind_settings
    from siteblind_training.evaluate import evaluate_features

    settings = blind_settings(width, steps, seed)
    with progress_bar("Experiments") as progress:
        report = evaluate_features(cohort, features, out, settings, max_rows, folds, progress)
    for feature_set in report.feature_sets:
        console.print(f"{feature_set.name}: {feature_set.verdict}")
    console.print(f"Report: {out / 'report.html'}")


def export(
    model: Path | None = None, /, *, out: Path, engine: contract.EngineChoice = "auto", weights: Path | None = None
) -> None:
    """Write a model's Triton repository.

    Parameters
    ----------
    model
        Folder written by `train`; by default the starter model.
    out
        Folder for the repository.
    engine
        Engine that `serve` is to use; auto is the fastest that passes the parity gate there.
    weights
        Folder with the encoder's files, in place of the hub.
    """
    from siteblind.cli.terminal import console, show_log
    from siteblind_training.export.repository import export_repository
    from siteblind_training.model_folder import STARTER

    show_log()
    export_repository(model or STARTER, out, engine, weights)
    console.print(f"Wrote the Triton repository {out}.")
