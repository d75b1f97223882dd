"""`embed`, `encoders` and `tcga-cohort`."""

import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from siteblind.choices import Colour, Stain
from siteblind.cli.serving_options import HERE, Serving
from siteblind.errors import SiteblindError
from siteblind.triton import contract

if TYPE_CHECKING:
    from siteblind_training.building.extractor import Extractor

NonNegative = Annotated[int, Parameter(validator=validators.Number(gte=0, lt=2**32))]


def embed(
    cohort: Path,
    /,
    *,
    out: Path,
    encoder: str | None = None,
    weights: Path | None = None,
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
    engine: contract.EngineChoice = "auto",
    serving: Serving = HERE,
) -> None:
    """Turn a cohort of slides or patch images into features. A second run does only what is missing.

    Parameters
    ----------
    cohort
        CSV with the columns path, site and label, and optionally slide, patient, mpp and mask.
    out
        Folder for cohort.csv, features.npy and features.json.
    encoder
        A name from `siteblind encoders`, a timm name, OWNER/NAME on Hugging Face, or a folder. With --server, its own.
    weights
        Folder with the encoder's files, in place of the hub.
    mpp
        Micrometres per pixel of the files, for rows that state none.
    tile_px
        Side of a slide's tiles; by default the encoder's own.
    tile_mpp
        Micrometres per pixel of a slide's tiles; by default the encoder's own.
    tiles
        Tiles to draw at random from each slide; 0 for all.
    seed
        Seed of that draw.
    colour
        Whether to convert to sRGB by each slide's ICC profile.
    stain
        Stain normalisation, which serving then repeats.
    prompts
        CSV with the columns label and prompt. Turns the zero-shot filter on.
    filter
        The filter's vision-language model.
    filter_weights
        Folder with that model's files.
    confidence
        The filter keeps a tile whose own label comes first with a probability above this.
    engine
        Engine to use; auto is the fastest that passes the parity gate.
    """
    from siteblind import metrics
    from siteblind.card import checked_tiling
    from siteblind.cli.terminal import console, progress_bar, show_log
    from siteblind_training.building.sources import list_sources
    from siteblind_training.embed import FAILED_FILE, Embedder, Filter, require_other_folder
    from siteblind_training.encoders.catalogue import catalogued
    from siteblind_training.encoders.spec import GENERIC

    show_log()
    sources = list_sources(cohort, mpp)
    require_other_folder(cohort, out)
    if sources.are_patches and (tile_px or tile_mpp):
        raise SiteblindError("The cohort lists patches, each of which is one tile; leave out --tile-px and --tile-mpp.")
    if not prompts and (filter_weights or filter != "conch"):
        raise SiteblindError("The zero-shot filter needs --prompts, a table with the columns label and prompt.")
    with ExitStack() as stack:
        stack.enter_context(metrics.exported(serving.metrics_host, serving.metrics_port))
        filtering = None
        if prompts:
            from siteblind_training.building.zero_shot import load_zero_shot, read_prompts
            from siteblind_training.encoders.lookup import find_encoder

            texts = read_prompts(prompts, sources.cohort.label)
            zero_shot = load_zero_shot(find_encoder(filter, filter_weights, "--filter-weights"), texts)
            filtering = Filter(_extractor(stack, filter, filter_weights, Serving(), engine), zero_shot, confidence)
        extractor = _extractor(stack, encoder, weights, serving, engine)
        own = catalogued(extractor.backbone.encoder.name) or GENERIC
        tiling = checked_tiling(
            own.mpp if tile_mpp is None else tile_mpp, own.tile_px if tile_px is None else tile_px, colour, stain
        )
        progress = stack.enter_context(progress_bar("Patches" if sources.are_patches else "Slides"))
        card, rows, faults = Embedder(extractor, tiling, tiles or None, seed, filtering).run(sources, out, progress)
    console.print(f"Wrote {rows:,} rows of {card.encoder.width} features to {out}, made on {card.engine}.")
    if card.tiling is None:
        console.print("The patches have no scale, so a model trained on them cannot score slides; give --mpp for that.")
    if faults:
        line = min(faults)
        sys.exit(
            f"{len(faults):,} failed and are listed in {out / FAILED_FILE}. The first, line {line}: {faults[line]}"
        )


def encoders() -> None:
    """List the encoders."""
    from rich.console import Console
    from rich.table import Table

    from siteblind_training.encoders.catalogue import SPECS

    table = Table("Name", "Width", "Tile", "Licence", "Access", "Weights", box=None)
    for spec in SPECS:
        tile, access = f"{spec.tile_px} px at {spec.mpp}", "gated" if spec.gated else "open"
        table.add_row(spec.name, str(spec.width), tile, spec.licence, access, spec.repository)
    Console(width=120).print(table)


def tcga_cohort(clinical: Path, manifest: Path, /, *, out: Path, seed: NonNegative = 0) -> None:
    """Choose the paper's TCGA-BRCA slides.

    Parameters
    ----------
    clinical
        clinical.tsv from the Genomic Data Commons.
    manifest
        Its manifest of TCGA-BRCA's slide images.
    out
        Folder for cohort.csv, and for the manifest.txt of those slides.
    seed
        Seed of the choice.
    """
    from siteblind.cli.terminal import console
    from siteblind_training.building.tcga import write_paper_cohort

    cohort = write_paper_cohort(clinical, manifest, out, seed)
    console.print(cohort.groupby(["site", "label"]).size().unstack(fill_value=0).to_string())
    console.print(f"Wrote {len(cohort)} slides to {out / 'cohort.csv'}.")


def _extractor(
    stack: ExitStack, encoder: str | None, weights: Path | None, serving: Serving, engine: contract.EngineChoice
) -> "Extractor":
    from siteblind_training.building.extractor import Extractor
    from siteblind_training.encoders.catalogue import catalogued

    if not (encoder or serving.server):
        raise SiteblindError("Give --encoder, or --server to use a running Triton's.")
    place = str(Path(encoder).absolute()) if serving.ray and encoder and Path(encoder).is_dir() else encoder or ""
    repository = partial(_encoder_repository, place, weights and weights.absolute())
    extractor = Extractor(stack.enter_context(serving.workplace(repository, engine)))
    served, spec = extractor.backbone.encoder.name, catalogued(encoder or "")
    if serving.server and (weights or (encoder and served != (spec.name if spec else encoder))):
        raise SiteblindError(f"{serving.server[0]} serves {served}; leave out --encoder and --weights to use that.")
    return extractor


def _encoder_repository(encoder: str, weights: Path | None) -> Path:
    from siteblind_training.export.backbone import export_backbone
    from siteblind_training.export.repository import cached_backbone_repository

    return cached_backbone_repository(export_backbone(encoder, weights))
