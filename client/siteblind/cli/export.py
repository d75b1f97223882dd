"""`siteblind export`."""

from pathlib import Path

from siteblind.cli._options import Engine, Weights
from siteblind.cli._terminal import console


def export(model: Path | None = None, /, *, out: Path, engine: Engine = "auto", weights: Weights = None) -> None:
    """Write a model's Triton repository.

    Args:
        model: Folder written by `train`; by default the starter model.
        out: Folder for the repository.
        engine: Engine that `serve` is to use; auto is the fastest that passes the parity gate there.
    """
    from siteblind_training.export.repository import export_repository

    export_repository(model, out, engine, weights)
    console.print(f"Wrote the Triton repository {out}.")
