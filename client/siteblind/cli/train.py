"""`siteblind train`."""

from pathlib import Path
from typing import Literal

from siteblind.cli._options import Cohort, Weights
from siteblind.cli._terminal import console


def train(
    cohort: Cohort,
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
    weights: Weights = None,
    tile_px: int | None = None,
    tile_mpp: float | None = None,
) -> None:
    """Fit an adaptor and write its model folder.

    Args:
        features: NumPy file with one row for each row of the cohort, or a folder of TRIDENT, CLAM or STAMP files.
        out: Folder for the model.
        method: How to remove the hospital: our method, or the paper's recipe exactly.
        width: Columns of the embedding; by default 48. Wider keeps more, and leaks more.
        steps: Steps of adversarial training.
        seed: Seed of all randomness.
        name: The model's name in results; by default the folder's.
        notice: Terms or credits that every result repeats.
        licence: The model's licence, for its card; by default the encoder's.
        encoder: The encoder that made the features, if `embed` did not. Serving needs it, with the next three.
        tile_px: Side of the tiles that the features were made from.
        tile_mpp: Micrometres per pixel of those tiles.
    """
    from siteblind_training.adaptor.methods import choose_settings
    from siteblind_training.train import ModelDescription, train_model

    about = ModelDescription(name or out.resolve().name, notice, licence, encoder, weights, tile_px, tile_mpp)
    card = train_model(cohort, features, out, choose_settings(method, width, steps, seed), about)
    console.print(
        f"Wrote {out}, a model of {', '.join(card.classes) or 'embeddings alone'}, with {len(card.profiles)} profiles."
    )
    held_out = card.held_out
    for what, raw, ours in (
        ("With profiles, hospital" if card.profiles else "Hospital", held_out.site_auc_raw, held_out.site_auc),
        ("Disease", held_out.disease_auc_raw, held_out.disease_auc),
    ):
        if raw is not None and ours is not None:
            console.print(
                f"{what} AUC on {held_out.patients:,} held-out patients: {ours:.3f} (raw features {raw:.3f})."
            )
