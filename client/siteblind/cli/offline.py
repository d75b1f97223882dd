"""`embed`, `train`, `export` and `encoders`."""

from pathlib import Path
from typing import Literal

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
    method: Literal["paper"] = "paper",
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
        How to remove the hospital.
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
    from siteblind_training.adaptor.paper import PaperSettings
    from siteblind_training.train import train_model

    settings = PaperSettings(seed=seed)
    card = train_model(cohort, features, out, settings, name=name or out.resolve().name, notice=notice, licence=licence)
    console.print(f"Wrote model {card.name} ({', '.join(card.classes)}) to {out}.")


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
