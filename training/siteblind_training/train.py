"""From a cohort and its features to a model."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from siteblind.errors import CohortError
from siteblind.model.card import (
    EncoderCard,
    ModelCard,
    ProfileCard,
    Tiling,
    TrainingCard,
    checked_tiling,
)
from siteblind.model.choices import H_AND_E
from siteblind.slides.dicom.stains import NAMES_EOSIN
from siteblind.triton import contract
from siteblind.types import Progress
from siteblind_training.adaptor.blind import BlindSettings
from siteblind_training.adaptor.hardware import run_all
from siteblind_training.adaptor.methods import Settings
from siteblind_training.adaptor.paper import PaperSettings
from siteblind_training.adaptor.sites import Sites
from siteblind_training.audit.held_out import FOLDS, Scores, fold_jobs, held_out_figures, operating_point, out_of_fold
from siteblind_training.cohort.confounding import require_separable
from siteblind_training.cohort.features import Features
from siteblind_training.cohort.fingerprints import fingerprints
from siteblind_training.cohort.kinds import require_one_kind
from siteblind_training.cohort.rows import Rows
from siteblind_training.encoders.catalogue import catalogued
from siteblind_training.export.adaptor import adaptor_graph
from siteblind_training.export.backbone import export_backbone
from siteblind_training.fitting import WHOLE, fit_model
from siteblind_training.heads.operating_point import require_patients
from siteblind_training.heads.slide_head import Question, tissue_range
from siteblind_training.model_folder import Model, sha256

log = logging.getLogger(__name__)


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
    require_one_kind(features)
    question = Question.of(rows, features.cohort, about.positive, about.sensitivity)
    if isinstance(settings, PaperSettings):
        _require_fit_for_paper(rows, question, settings.seed)
    unlabelled = len(np.unique(rows.slide[rows.label < 0]))
    log.info("Training on %s patients; %s slides have no label.", f"{rows.patients:,}", f"{unlabelled:,}")
    jobs: list[Callable[[], Any]] = [
        partial(fit_model, rows, settings, WHOLE, question),
        *fold_jobs(rows, settings, question),
    ]
    fitted, *folds = run_all(jobs, progress)
    scores = out_of_fold(folds, rows, question, settings.seed)
    head, (distance, familiarity) = fitted.head, fitted.familiarity
    graph, widths = adaptor_graph(fitted.adaptor, distance, rows.features(slice(2)))
    prior = fitted.sites.prior.to_bytes() if fitted.sites else None
    patients = fingerprints(features.cohort, features.values, graph)
    card = ModelCard(
        format_version=3,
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
        familiarity=familiarity,
        training=_training_card(rows.filtered(), settings),
        held_out=held_out_figures(folds, scores, rows, question, settings.seed),
        profiles=_profile_cards(rows, fitted.sites),
        signature_width=widths.get(contract.SIGNATURE),
        prior_sha256=sha256(prior) if prior else None,
        patients_sha256=sha256(patients),
        stain=_stain(about.stain or (features.card.stain if features.card else None) or H_AND_E),
        positive=None if question.positive is None else rows.classes[question.positive],
        unplaced_pooling=head.unplaced if head else None,
        operating_point=operating_point(head, scores.get("slide_auc"), question),
        tissue=tissue_range(rows, question) if head else None,
        made_by=features.made_by,
    )
    labelled = scores.get("tiles" if question.by_tile else "slide_auc")
    return Model(card, graph, prior, patients), labelled and _out_of_fold_table(features.cohort, labelled, rows.classes)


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
    for stated in features.made_by.values():
        if encoder and (spec := catalogued(stated)) and catalogued(encoder.name) not in (None, spec):
            raise CohortError(f"The features' files say that {stated} made them; name that as `encoder=`.")
    if encoder and encoder.width != (width := features.values.shape[1]):
        raise CohortError(
            f"The features are {width} wide, but {encoder.name} gives {encoder.width}; name the encoder that made them."
        )
    return encoder, tiling


def _stain(name: str) -> str:
    return H_AND_E if NAMES_EOSIN.search(name.casefold()) else name.strip()


def _require_fit_for_paper(rows: Rows, question: Question, seed: int) -> None:
    if (rows.label < 0).any():
        raise CohortError("`method=paper` needs a label for every row; fill them in, or use the default method.")
    if question.sensitivity:  # It holds out one fold only.
        require_patients(
            question.sensitivity, rows.subset(rows.folds(FOLDS, seed)[0] & (rows.label == question.positive)).patients
        )


def _profile_cards(rows: Rows, sites: Sites | None) -> list[ProfileCard]:
    return [
        ProfileCard(name=rows.sites[site], patients=rows.subset(rows.site == site).patients, adapted=False)
        for site in (sites.profiles if sites else ())
    ]


def _out_of_fold_table(cohort: pd.DataFrame, scores: Scores, classes: list[str]) -> pd.DataFrame:
    """Return a row for each thing that has a label: each tile, or else each slide under its first line."""
    table = cohort.iloc[scores.position][["slide", "patient", "site", "label"]].rename_axis("line")
    return pd.concat([table, pd.DataFrame(scores.probabilities, table.index, classes)], axis="columns")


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
