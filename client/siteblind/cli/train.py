"""`siteblind train`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from siteblind.cli._options import Cohort, Label, Weights
from siteblind.cli._terminal import console, progress_bar
from siteblind.model.choices import NOTICE

if TYPE_CHECKING:
    from siteblind.model.card import ModelCard


def train(
    cohort: Cohort,
    /,
    *,
    features: Path,
    out: Path,
    label: Label = None,
    positive: str | None = None,
    sensitivity: float | None = None,
    stain: str | None = None,
    method: Literal["blind", "paper"] = "blind",
    width: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    name: str | None = None,
    notice: str = NOTICE,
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
        positive: The class to look for. It gets the warm colour and, with tile labels, the score for "is there any?".
        sensitivity: Fit a threshold that finds this share of positive slides with 95% confidence, and make calls.
        stain: The slides' stain; by default H&E, unless `embed` saw another. Slides of other stains are refused.
        method: How to remove the hospital: our method, or the paper's recipe exactly.
        width: Columns of the embedding; by default 48, and at most 192. Wider keeps more, and leaks more.
        steps: Steps of adversarial training.
        seed: Seed of all randomness.
        name: The model's name in results; by default the folder's.
        notice: Terms or credits that every result repeats.
        licence: The model's licence, for its card; by default the encoder's.
        encoder: The encoder that made the features, if `embed` did not. Serving needs it, with the next three.
        tile_px: Side of the tiles that the features were made from.
        tile_mpp: Micrometres per pixel of those tiles.
    """
    from siteblind_training import SiteBlind, open_features
    from siteblind_training.model_folder import FILES, OUT_OF_FOLD_FILE, model_output

    model = SiteBlind(positive=positive, sensitivity=sensitivity, method=method, width=width, steps=steps, seed=seed)
    model.set_params(name=name or out.resolve().name, notice=notice, licence=licence, stain=stain)
    model.set_params(encoder=encoder, weights=weights, tile_px=tile_px, tile_mpp=tile_mpp)
    model_output(out, is_adapted=False, inputs=[cohort, features]).require(FILES)
    with open_features(cohort, features, label=label) as opened, progress_bar("Training") as progress:
        model.fit(opened, progress=progress).save(out)
    card = model.card_
    classes = ", ".join(card.classes) or "embeddings alone"
    console.print(f"Wrote {out}, a model of {classes} for the stain {card.stain}, with {len(card.profiles)} profiles.")
    for line in _figures(card):
        console.print(line)
    if card.classes:
        console.print(f"Out-of-fold scores, by line of the cohort: {out / OUT_OF_FOLD_FILE}")


def _figures(card: ModelCard) -> Iterator[str]:
    held_out, by_tile = card.held_out, card.labels == "tile"
    profiles, pooling = ", with profiles" * bool(card.profiles), card.pooling and card.pooling.statistic

    def figure(name: str) -> str:
        interval = " ({:.2f} to {:.2f})".format(*held_out.intervals[name]) if name in held_out.intervals else ""
        return f"{getattr(held_out, name):.3f}{interval}"

    for name, title, basis in (
        ("site_auc", "Hospital AUC of tiles", f"on {held_out.patients:,} held-out patients{profiles}"),
        ("disease_auc", "Disease AUC of tiles", "out of fold" + ("" if by_tile else ", under their slides' labels")),
        ("slide_auc", "Disease AUC of slides", "made up from held-out tiles" if by_tile else "out of fold"),
    ):
        if getattr(held_out, name) is None:
            yield f"{title}: none, because {held_out.missing[name]}."
        elif name == "slide_auc":
            yield f"{title} {basis}: {figure(name)}. The model pools by {pooling}."
        else:
            yield f"{title} {basis}: {figure(name)}; on raw features {figure(f'{name}_raw')}."
    if point := card.operating_point:
        yield (
            f"A slide is called positive for {card.positive} from {point.threshold:.3f}. With {point.confidence:.0%} "
            f"confidence, that gives a sensitivity of at least {point.sensitivity:g}; the specificity out of fold is "
            f"{point.specificity:.3f}."
        )
