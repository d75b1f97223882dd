"""`embed`, `train`, `export` and `encoders`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from siteblind.triton import contract


def embed(
    cohort: Path, /, *, encoder: str, out: Path, mpp: float | None = None, engine: contract.EngineChoice = "auto"
) -> None:
    """Turn a cohort of patch images into features.

    Parameters
    ----------
    cohort
        CSV with the columns path, site and label, and optionally slide, patient and mpp.
    encoder
        A name from `siteblind encoders`.
    out
        Folder for cohort.csv, features.npy and features.json.
    mpp
        Micrometres per pixel, for rows that state none.
    engine
        Engine to use; auto is the fastest that passes the parity gate.
    """
    from siteblind.cli.terminal import console, progress_bar, show_log
    from siteblind_deploy.server import local_triton
    from siteblind_training.embed import embed_patches, list_patches
    from siteblind_training.encoders.catalogue import encoder_spec
    from siteblind_training.export.repository import cached_backbone_repository

    show_log()
    spec, patches = encoder_spec(encoder), list_patches(cohort, mpp)
    with (
        local_triton(cached_backbone_repository(spec.card), engine=engine) as triton,
        progress_bar("Tiles") as progress,
    ):
        card = embed_patches(patches, triton.address, out, progress)
    console.print(f"Wrote {len(patches.files):,} rows of {spec.width} features to {out}, made on {card.engine}.")
    if card.tiling is None:
        console.print("The patches have no scale, so a model trained on them cannot score slides; give --mpp for that.")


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
) -> None:
    """Fit an adaptor and write its model folder.

    Parameters
    ----------
    cohort
        CSV with the columns slide, site and label, and optionally patient.
    features
        NumPy file with one row for each row of the cohort.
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
        The model's licence, for its card.
    """
    from siteblind.cli.terminal import console
    from siteblind_training.adaptor.methods import choose_settings
    from siteblind_training.train import train_model

    settings = choose_settings(method, width, steps, seed)
    card = train_model(cohort, features, out, settings, name=name or out.resolve().name, notice=notice, licence=licence)
    console.print(f"Wrote model {card.name} ({', '.join(card.classes)}) to {out}.")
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
        One NumPy file for each feature set to compare, with one row for each row of the cohort.
    out
        Folder for report.html, report.json and the figures.
    max_rows
        Rows to use at most, drawn evenly from the slides.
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

    with progress_bar("Experiments") as progress:
        report = evaluate_features(cohort, features, out, blind_settings(width, steps, seed), max_rows, progress)
    for feature_set in report.feature_sets:
        console.print(f"{feature_set.name}: {feature_set.verdict}")
    console.print(f"Report: {out / 'report.html'}")


def export(model: Path | None = None, /, *, out: Path, engine: contract.EngineChoice = "auto") -> None:
    """Write a model's Triton repository.

    Parameters
    ----------
    model
        Folder written by `train`; by default the starter model.
    out
        Folder for the repository.
    engine
        Engine that `serve` is to use; auto is the fastest that passes the parity gate there.
    """
    from siteblind.cli.terminal import console, show_log
    from siteblind_training.export.repository import export_repository
    from siteblind_training.model_folder import STARTER

    show_log()
    export_repository(model or STARTER, out, engine)
    console.print(f"Wrote the Triton repository {out}.")


def encoders() -> None:
    """List the encoders."""
    from rich.console import Console
    from rich.table import Table

    from siteblind_training.encoders.catalogue import ENCODERS

    table = Table("Name", "Width", "Licence", "Weights", box=None)
    for spec in ENCODERS.values():
        table.add_row(spec.name, str(spec.width), spec.licence, spec.repository)
    Console().print(table)
