"""From a cohort's table to its features: checks the settings, opens the encoders and runs the `Embedder`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from siteblind._util.cache import cache_scratch
from siteblind._util.outputs import Output, starts_with
from siteblind.errors import CohortError, ModelError, ServerError
from siteblind.model.card import Tiling, checked_tiling
from siteblind.model.choices import Colour, Stain
from siteblind.scoring.open_runner import open_runner
from siteblind.scoring.runner import RunnerSettings, Sample
from siteblind.types import Progress, ignore_progress
from siteblind_training.cohort.features import FeatureCard, Features, open_features
from siteblind_training.embedding.embedder import FAILED_FILE, FEATURE_FILES, Embedder, Filter
from siteblind_training.embedding.extractor import Extractor
from siteblind_training.embedding.sources import Sources, list_sources
from siteblind_training.encoders.catalogue import catalogued
from siteblind_training.encoders.spec import GENERIC


@dataclass(frozen=True)
class EmbedSettings:
    """The tiling is by default the encoder's own. `sample` tiles are drawn from each slide, or else all are taken."""

    mpp: float | None = None
    tile_px: int | None = None
    tile_mpp: float | None = None
    colour: Colour = "as_stored"
    stain: Stain | None = None
    sample: int | None = None
    seed: int = 0
    encoder: str | None = None
    """If this is given, running servers must have this encoder."""
    tiling: Tiling | None = None
    """If this is given, it takes the place of the four settings of the tiling, as when a model dictates it."""


@dataclass(frozen=True)
class FilterSettings:
    prompts: Path
    model: str
    weights: Path | None
    confidence: float
    runner: RunnerSettings


def embed_cohort(
    table: Path,
    out: Path,
    runner: RunnerSettings,
    settings: EmbedSettings,
    zero_shot: FilterSettings | None = None,
    progress: Progress = ignore_progress,
    explain: Callable[[str], str] = str,
) -> tuple[FeatureCard, int, dict[int, str]]:
    """Write the features into `out`, and return their card, their row count and the faults. `explain` words those."""
    sources = list_sources(table, settings.mpp)
    (output := Output(out, "embed", [table], _is_from_embed)).require([*FEATURE_FILES, FAILED_FILE])
    if sources.are_patches and (settings.tile_px or settings.tile_mpp):
        raise CohortError("The cohort lists patches, each of which is one tile; leave out `tile_px=` and `tile_mpp=`.")
    with ExitStack() as stack:
        tile_filter = _open_filter(zero_shot, sources, stack) if zero_shot else None
        samples = [Sample(each.path, each.mpp, each.scene, sources.are_patches) for each in sources.files]
        extractor = Extractor(stack.enter_context(open_runner(replace(runner, samples=samples))))
        served, wanted = extractor.backbone.encoder.name, settings.encoder
        if isinstance(runner.servers, Sequence) and wanted and served != getattr(catalogued(wanted), "name", wanted):
            raise ServerError(f"{runner.servers[0]} serves {served}; leave out `encoder=` to use that.")
        own = catalogued(served) or GENERIC
        mpp = own.mpp if settings.tile_mpp is None else settings.tile_mpp
        tile_px = own.tile_px if settings.tile_px is None else settings.tile_px
        tiling = settings.tiling or checked_tiling(mpp, tile_px, settings.colour, settings.stain)
        embedder = Embedder(extractor, tiling, settings.sample, settings.seed, tile_filter)
        stack.enter_context(output.locked())
        return embedder.run(sources, output, progress, explain)


@contextmanager
def temporary_features(
    table: Path, runner: RunnerSettings, settings: EmbedSettings, progress: Progress, label: str | None = None
) -> Iterator[Features]:
    """Embed a cohort for the length of the block. Any row that fails is an error."""
    with cache_scratch() as folder:
        if faults := embed_cohort(table, folder, runner, settings, progress=progress)[2]:
            raise CohortError("{}, line {}: {}".format(table, *min(faults.items())))
        with open_features(folder / "cohort.csv", folder, for_training=False, label=label) as features:
            yield replace(features, table=f"The features of {table}")


def _is_from_embed(path: Path) -> bool:
    """Recognise the files of a folder that has no ledger, by the card beside them."""
    if path.name == FAILED_FILE:
        return starts_with(path, "line,path,error")
    with suppress(OSError, CohortError):
        return bool(FeatureCard.parse(path.with_name("features.json").read_bytes(), path, CohortError))
    return False


def _open_filter(settings: FilterSettings, sources: Sources, stack: ExitStack) -> Filter:
    from siteblind_training.embedding.zero_shot import load_zero_shot, read_prompts  # This needs torch.
    from siteblind_training.encoders.lookup import find_encoder

    if (unlabelled := sources.cohort.label == "").any():
        raise CohortError(f"{sources.table}, line {unlabelled.idxmax()}: no label, which the zero-shot filter needs.")
    prompts = read_prompts(settings.prompts, sources.cohort.label)
    try:
        zero_shot = load_zero_shot(find_encoder(settings.model, settings.weights), prompts)
    except ModelError as error:  # The filter's weights have a setting of their own.
        raise ModelError(str(error).replace("`weights=`", "`filter_weights=`")) from error
    return Filter(Extractor(stack.enter_context(open_runner(settings.runner))), zero_shot, settings.confidence)
