"""From a cohort and its features to a model folder."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from siteblind.errors import CohortError
from siteblind.model.card import (
    EncoderCard,
    Familiarity,
    HeldOut,
    ModelCard,
    Pooling,
    ProfileCard,
    Tiling,
    TrainingCard,
    checked_tiling,
)
from siteblind.slides.discovery import PICTURE_SUFFIXES
from siteblind.triton import contract
from siteblind_training.adaptor.blind import BlindAdaptor, BlindSettings, fit_general_path, fit_head
from siteblind_training.adaptor.hardware import run_all
from siteblind_training.adaptor.methods import Settings
from siteblind_training.adaptor.network import Adaptor
from siteblind_training.adaptor.paper import PaperSettings, fit_paper
from siteblind_training.adaptor.sites import Sites, fit_sites
from siteblind_training.audit.held_out import score_blind, score_paper
from siteblind_training.cohort.confounding import require_separable
from siteblind_training.cohort.features import Features, open_features
from siteblind_training.cohort.rows import Rows
from siteblind_training.export.adaptor import adaptor_graph
from siteblind_training.export.backbone import export_backbone
from siteblind_training.heads.familiarity import Distance, fit_familiarity
from siteblind_training.heads.pooling import fit_pooling
from siteblind_training.model_folder import write_model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    adaptor: Adaptor
    distance: Distance
    familiarity: Familiarity
    held_out: HeldOut
    pooling: Pooling | None
    profiles: list[ProfileCard] = field(default_factory=list)
    prior: bytes | None = None


@dataclass(frozen=True)
class ModelDescription:
    """What a model's card says besides what training finds."""

    name: str
    notice: str
    licence: str | None = None
    encoder: str | None = None
    """This and the following are for features that do not say how they were made."""
    weights: Path | None = None
    tile_px: int | None = None
    tile_mpp: float | None = None


def train_model(table: Path, features: Path, out: Path, settings: Settings, about: ModelDescription) -> ModelCard:
    """Fit an adaptor on a cohort's features, and write its model folder into `out`."""
    if (about.tile_px is None) != (about.tile_mpp is None) or (about.encoder and about.tile_px is None):
        raise CohortError("Give `tile_px=` and `tile_mpp=` together, and with `encoder=`: a scale is never guessed.")
    with open_features(table, features) as opened:
        return _train_and_write(opened, out, settings, about)


def _encoder_and_tiling(features: Features, about: ModelDescription) -> tuple[EncoderCard | None, Tiling | None]:
    """Reconcile what the user says of the features with what they record themselves."""
    tiling = None if about.tile_px is None else checked_tiling(about.tile_mpp or 0, about.tile_px)
    encoder = export_backbone(about.encoder, about.weights).card if about.encoder else None
    if card := features.card:
        if (encoder and not card.encoder.describes(encoder)) or (card.tiling and tiling):
            raise CohortError("These features record their encoder and tiling; leave out the options that name others.")
        encoder, tiling = card.encoder, card.tiling or tiling
    if encoder and encoder.width != (width := features.values.shape[1]):
        raise CohortError(
            f"The features are {width} wide, but {encoder.name} gives {encoder.width}; name the encoder that made them."
        )
    return encoder, tiling


def _train_and_write(features: Features, out: Path, settings: Settings, about: ModelDescription) -> ModelCard:
    encoder, tiling = _encoder_and_tiling(features, about)
    rows = Rows.of(features.cohort, features.values)
    require_separable(rows)
    out.mkdir(parents=True, exist_ok=True)  # Refuse a bad folder before the slow part.
    unlabelled = len(np.unique(rows.slide[rows.label < 0]))
    log.info("Training on %s patients; %s slides have no label.", f"{rows.patients:,}", f"{unlabelled:,}")
    trained = _train_paper(rows, settings) if isinstance(settings, PaperSettings) else _train_blind(rows, settings)
    graph, widths = adaptor_graph(trained.adaptor, trained.distance, rows.features(slice(2)))
    is_by_tile = rows.has_tile_labels or _are_single_patches(features.cohort)
    card = ModelCard(
        format_version=2,
        name=about.name,
        notice=about.notice,
        # Makers count a model that is trained on their encoder's outputs as derived from it.
        licence=about.licence or (encoder.licence if encoder else None),
        classes=rows.classes,
        feature_width=rows.width,
        embedding_width=widths[contract.EMBEDDING],
        adaptor_sha256=hashlib.sha256(graph).hexdigest(),
        encoder=encoder,
        tiling=tiling,
        labels=None if not rows.classes else "tile" if is_by_tile else "slide",
        pooling=trained.pooling,
        familiarity=trained.familiarity,
        training=_training_card(rows.filtered(), settings),
        held_out=trained.held_out,
        profiles=trained.profiles,
        signature_width=widths.get(contract.SIGNATURE),
        prior_sha256=hashlib.sha256(trained.prior).hexdigest() if trained.prior else None,
    )
    write_model(out, graph, card, trained.prior)
    return card


def _are_single_patches(cohort: pd.DataFrame) -> bool:
    """Tell whether each row is a picture that names no slide. Otherwise a slide's only row stands for all of it."""
    return (
        "path" in cohort
        and "x" not in cohort
        and cohort.slide.is_unique
        and cohort.path.str.lower().str.endswith(PICTURE_SUFFIXES).all()
    )


def _train_paper(rows: Rows, settings: PaperSettings) -> Trained:
    if (rows.label < 0).any():
        raise CohortError("`method=paper` needs a label for every row; fill them in, or use the default method.")
    jobs: list[Callable[[], Any]] = [
        partial(fit_paper, rows.filtered(), settings),
        partial(score_paper, rows, settings),
    ]
    fitted, (held_out, pooling) = run_all(jobs)
    return Trained(fitted.adaptor, *fit_familiarity(rows, settings.seed), held_out, pooling)


def _train_blind(rows: Rows, settings: BlindSettings) -> Trained:
    rows = rows.thinned(settings.max_rows, settings.seed)
    sites = fit_sites(rows, settings.width, settings.seed)
    jobs: list[Callable[[], Any]] = [partial(each, rows, sites, settings) for each in (fit_general_path, _fit_heads)]
    (general, _), (disease, distance, familiarity, held_out, pooling) = run_all(jobs)
    profiles = [
        ProfileCard(name=rows.sites[site], patients=rows.subset(rows.site == site).patients, adapted=False)
        for site in sites.profiles
    ]
    adaptor = BlindAdaptor(sites, general, disease)
    return Trained(adaptor, distance, familiarity, held_out, pooling, profiles, sites.prior.to_bytes())


def _fit_heads(rows: Rows, sites: Sites, settings: BlindSettings) -> tuple[Any, ...]:
    disease, cross_fitted = fit_head(rows, sites, settings) if rows.classes else (None, None)
    pooling = None if cross_fitted is None else fit_pooling(rows.labelled(), cross_fitted)
    return disease, *fit_familiarity(rows, settings.seed), score_blind(rows, cross_fitted, settings), pooling


def _training_card(rows: Rows, settings: Settings) -> TrainingCard:
    if isinstance(settings, BlindSettings):
        settings = replace(settings, disease=settings.disease.suited_to(rows))
    (flat,) = pd.json_normalize(asdict(settings)).astype(object).to_dict("records")
    return TrainingCard(
        method="paper" if isinstance(settings, PaperSettings) else "blind",
        settings={key: value for key, value in flat.items() if value is not None},
        rows=len(rows),
        slides=len(np.unique(rows.slide)),
        patients=rows.patients,
        sites=len(rows.sites),
    )
