"""From a cohort and its features to a model."""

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
    ProfileCard,
    Tiling,
    TrainingCard,
    checked_tiling,
)
from siteblind.model.choices import H_AND_E
from siteblind.slides.dicom.stains import NAMES_EOSIN
from siteblind.triton import contract
from siteblind.types import Floats, Progress
from siteblind_training.adaptor.blind import BlindAdaptor, BlindSettings, fit_general_path, fit_head
from siteblind_training.adaptor.hardware import run_all
from siteblind_training.adaptor.methods import Settings
from siteblind_training.adaptor.network import Adaptor
from siteblind_training.adaptor.paper import PaperSettings, fit_paper
from siteblind_training.adaptor.sites import Sites, fit_sites
from siteblind_training.audit.held_out import score_blind, score_paper, with_slide_figures
from siteblind_training.cohort.confounding import require_separable
from siteblind_training.cohort.features import Features
from siteblind_training.cohort.fingerprints import fingerprints
from siteblind_training.cohort.rows import Rows
from siteblind_training.export.adaptor import adaptor_graph
from siteblind_training.export.backbone import export_backbone
from siteblind_training.heads.attention import candidates
from siteblind_training.heads.familiarity import Distance, fit_familiarity
from siteblind_training.heads.pooling import WORTHWHILE_GAIN
from siteblind_training.heads.slide_head import Question, SlideHead, attention_head, simple_head
from siteblind_training.model_folder import Model, sha256

log = logging.getLogger(__name__)

MOST_ATTENTION_ROWS = 2_000_000
"""Attention sees more rows than the rest of training, because a sample of a slide can miss its focus."""


@dataclass(frozen=True)
class Trained:
    adaptor: Adaptor
    distance: Distance
    familiarity: Familiarity
    held_out: HeldOut
    head: SlideHead | None
    scored: Rows
    """These are the rows that have out-of-fold `probabilities`."""
    probabilities: Floats | None
    profiles: list[ProfileCard] = field(default_factory=list)
    prior: bytes | None = None


@dataclass(frozen=True)
class ModelDescription:
    """What the user says of a model, besides how to train it."""

    name: str
    notice: str
    licence: str | None
    positive: str | None
    sensitivity: float | None
    stain: str | None
    encoder: str | None
    """This and the following are for features that do not say how they were made."""
    weights: Path | None
    tile_px: int | None
    tile_mpp: float | None


def train_model(
    features: Features, settings: Settings, about: ModelDescription, progress: Progress
) -> tuple[Model, pd.DataFrame | None]:
    """Fit an adaptor, and return the model and, if there are labels, its out-of-fold scores."""
    encoder, tiling = _encoder_and_tiling(features, about)
    rows = Rows.of(features.cohort, features.values)
    require_separable(rows)
    question = Question.of(rows, features.cohort, about.positive, about.sensitivity)
    unlabelled = len(np.unique(rows.slide[rows.label < 0]))
    log.info("Training on %s patients; %s slides have no label.", f"{rows.patients:,}", f"{unlabelled:,}")
    if isinstance(settings, PaperSettings):
        trained = _train_paper(rows, settings, question, progress)
    else:
        trained = _train_blind(rows, settings, question, progress)
    graph, widths = adaptor_graph(trained.adaptor, trained.distance, rows.features(slice(2)))
    head, patients = trained.head, fingerprints(features.cohort, features.values, graph)
    card = ModelCard(
        format_version=2,
        name=about.name,
        notice=about.notice,
        # Makers count a model that is trained on their encoder's outputs as derived from it.
        licence=about.licence or (encoder.licence if encoder else None),
        classes=rows.classes,
        feature_width=rows.width,
        embedding_width=widths[contract.EMBEDDING],
        adaptor_sha256=sha256(graph),
        encoder=encoder,
        tiling=tiling,
        labels=None if not rows.classes else "tile" if question.by_tile else "slide",
        pooling=head.fitted.pooling if head else None,
        familiarity=trained.familiarity,
        training=_training_card(rows.filtered(), settings),
        held_out=with_slide_figures(trained.held_out, head, question),
        profiles=trained.profiles,
        signature_width=widths.get(contract.SIGNATURE),
        prior_sha256=sha256(trained.prior) if trained.prior else None,
        patients_sha256=sha256(patients),
        stain=_stain(about.stain or (features.card.stain if features.card else None) or H_AND_E),
        positive=None if question.positive is None else rows.classes[question.positive],
        unplaced_pooling=head.unplaced if head else None,
        operating_point=head.operating_point(question) if head else None,
    )
    return Model(card, graph, trained.prior, patients), _out_of_fold(features.cohort, trained, question)


def _encoder_and_tiling(features: Features, about: ModelDescription) -> tuple[EncoderCard | None, Tiling | None]:
    """Reconcile what the user says of the features with what they record themselves."""
    if (about.tile_px is None) != (about.tile_mpp is None) or (about.encoder and about.tile_px is None):
        raise CohortError("Give `tile_px=` and `tile_mpp=` together, and with `encoder=`: a scale is never guessed.")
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


def _stain(name: str) -> str:
    return H_AND_E if NAMES_EOSIN.search(name.casefold()) else name.strip()


def _train_paper(rows: Rows, settings: PaperSettings, question: Question, progress: Progress) -> Trained:
    if (rows.label < 0).any():
        raise CohortError("`method=paper` needs a label for every row; fill them in, or use the default method.")
    jobs: list[Callable[[], Any]] = [
        partial(fit_paper, rows.filtered(), settings),
        partial(score_paper, rows, settings),
    ]
    fitted, (held_out, unseen, probabilities) = run_all(jobs, progress)
    head = simple_head(unseen, probabilities, question, settings.seed)
    return Trained(fitted.adaptor, *fit_familiarity(rows, settings.seed), held_out, head, unseen, probabilities)


def _train_blind(every_row: Rows, settings: BlindSettings, question: Question, progress: Progress) -> Trained:
    rows, seed = every_row.thinned(settings.max_rows, settings.seed), settings.seed
    sites = fit_sites(rows, settings.width, seed)
    jobs: list[Callable[[], Any]] = [partial(each, rows, sites, settings) for each in (fit_general_path, _fit_heads)]
    if rows.classes and not question.by_tile and len(rows) > len(np.unique(rows.slide)):
        bags = every_row.labelled().thinned(MOST_ATTENTION_ROWS, seed)
        choices = candidates(len(rows.classes), question.positive)
        jobs += [partial(attention_head, bags, sites, each, seed) for each in choices]
    (general, _), (disease, cross_fitted, distance, familiarity, held_out), *heads = run_all(jobs, progress)
    heads += [simple_head(rows.labelled(), cross_fitted, question, seed)] if rows.classes else []
    # Attention holds better at other hospitals than these folds can show, so it wins a close contest.
    head = min(heads, key=lambda each: each.fitted.loss - WORTHWHILE_GAIN * bool(each.evidence), default=None)
    profiles = [
        ProfileCard(name=rows.sites[site], patients=rows.subset(rows.site == site).patients, adapted=False)
        for site in sites.profiles
    ]
    adaptor, prior = BlindAdaptor(sites, general, disease, head and head.evidence), sites.prior.to_bytes()
    return Trained(adaptor, distance, familiarity, held_out, head, rows.labelled(), cross_fitted, profiles, prior)


def _fit_heads(rows: Rows, sites: Sites, settings: BlindSettings) -> tuple[Any, ...]:
    disease, cross_fitted = fit_head(rows, sites, settings) if rows.classes else (None, None)
    return disease, cross_fitted, *fit_familiarity(rows, settings.seed), score_blind(rows, cross_fitted, settings)


def _out_of_fold(cohort: pd.DataFrame, trained: Trained, question: Question) -> pd.DataFrame | None:
    """Return a row for each thing that has a label: each tile, or else each slide under its first line."""
    if trained.head is None:
        return None
    rows, scores = trained.scored, trained.probabilities if question.by_tile else trained.head.fitted.scores
    positions = rows.position if question.by_tile else rows.position[np.unique(rows.slide, return_index=True)[1]]
    table = cohort.iloc[positions][["slide", "patient", "site", "label"]].rename_axis("line")
    return pd.concat([table, pd.DataFrame(scores, table.index, rows.classes)], axis="columns")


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
