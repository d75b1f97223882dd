"""`siteblind embed`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from siteblind.cli._options import HERE, Engine, NonNegative, Serving, Weights
from siteblind.cli._terminal import console, progress_bar, with_flags
from siteblind.errors import SiteblindError
from siteblind.model.choices import Colour, Stain


def embed(
    cohort: Path,
    /,
    *,
    out: Path,
    encoder: str | None = None,
    weights: Weights = None,
    mpp: float | None = None,
    tile_px: int | None = None,
    tile_mpp: float | None = None,
    tiles: NonNegative = 500,
    seed: NonNegative = 0,
    colour: Colour = "as_stored",
    stain: Stain | None = None,
    prompts: Path | None = None,
    filter: str = "conch",
    filter_weights: Path | None = None,
    confidence: Annotated[float, Parameter(validator=validators.Number(gte=0, lt=1))] = 0.8,
    engine: Engine = "auto",
    serving: Serving = HERE,
) -> None:
    """Turn a cohort of slides or patch images into features. A second run does only what is missing.

    Args:
        cohort: CSV with the columns path and site, and optionally label, slide, patient, mpp and mask.
        out: Folder for cohort.csv, features.npy and features.json.
        encoder: A name from `siteblind encoders` or timm, a hub repository, or a folder. With --server, its own.
        mpp: Micrometres per pixel of the files, for rows that state none.
        tile_px: Side of a slide's tiles; by default the encoder's own.
        tile_mpp: Micrometres per pixel of a slide's tiles; by default the encoder's own.
        tiles: Tiles to draw at random from each slide; 0 for all.
        seed: Seed of that draw.
        colour: Whether to convert to sRGB by each slide's ICC profile.
        stain: Stain normalisation, which serving then repeats.
        prompts: CSV with the columns label and prompt. Turns the zero-shot filter on.
        filter: The filter's vision-language model.
        filter_weights: Folder with that model's files.
        confidence: The filter keeps a tile whose own label comes first with a probability above this.
        engine: Engine to use; auto is the fastest that passes the parity gate.
    """
    from siteblind.scoring.runner import RunnerSettings
    from siteblind_deploy.server.own_triton import OwnTriton
    from siteblind_training.embedding.embed import EmbedSettings, FilterSettings, embed_cohort
    from siteblind_training.embedding.embedder import FAILED_FILE

    if not prompts and (filter_weights or filter != "conch"):
        raise SiteblindError("The zero-shot filter needs --prompts, a table with the columns label and prompt.")
    if not (encoder or serving.server):
        raise SiteblindError("Give --encoder, or --server to use a running Triton's.")
    if serving.server and weights:
        raise SiteblindError("A running server has its own weights; leave out --weights to use those.")
    # The nodes of a cluster have other working directories.
    place = str(Path(encoder).absolute()) if serving.ray and encoder and Path(encoder).is_dir() else encoder
    runner = serving.settings(OwnTriton(None, place, weights and weights.absolute(), engine))
    settings = EmbedSettings(mpp, tile_px, tile_mpp, colour, stain, tiles or None, seed, encoder)
    filter_runner = RunnerSettings(OwnTriton(None, filter, filter_weights, engine))
    zero_shot = FilterSettings(prompts, filter, filter_weights, confidence, filter_runner) if prompts else None
    with serving.metrics(), progress_bar("Files") as progress:
        card, rows, faults = embed_cohort(cohort, out, runner, settings, zero_shot, progress, with_flags)
    console.print(f"Wrote {rows:,} rows of {card.encoder.width} features to {out}, made on {card.engine}.")
    if card.tiling is None:
        console.print("The patches have no scale, so a model trained on them cannot score slides; give --mpp for that.")
    if faults:
        line, cause = min(faults.items())
        sys.exit(f"{len(faults):,} failed and are listed in {out / FAILED_FILE}. The first, line {line}: {cause}")
