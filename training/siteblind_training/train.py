"""From a cohort and its features to a model folder."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor, nn

from siteblind.errors import CohortError
from siteblind.model.card import EncoderCard, Familiarity, ModelCard, Pooling, Tiling, TrainingCard, checked_tiling
from siteblind.slides.discovery import PICTURE_SUFFIXES
from siteblind.triton import contract
from siteblind_training.adaptor.blind import BlindSettings
from siteblind_training.adaptor.hardware import run_all
from siteblind_training.adaptor.methods import Settings, fit_adaptor
from siteblind_training.adaptor.network import Adaptor
from siteblind_training.adaptor.paper import PaperSettings
from siteblind_training.audit.held_out import score_held_out
from siteblind_training.cohort.confounding import require_separable
from siteblind_training.cohort.features import Features, open_features
from siteblind_training.cohort.rows import Rows
from siteblind_training.export.backbone import export_backbone
from siteblind_training.export.graph import to_onnx
from siteblind_training.heads.familiarity import Distance, fit_familiarity
from siteblind_training.heads.pooling import fit_pooling
from siteblind_training.model_folder import write_model

log = logging.getLogger(__name__)


class ExportedAdaptor(nn.Module):
    def __init__(self, adaptor: Adaptor, distance: Distance) -> None:
        super().__init__()
        self.adaptor, self.distance = adaptor, distance

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        return *self.adaptor(features), self.distance(features)


@dataclass(frozen=True)
class Trained:
    graph: bytes
    width: int
    familiarity: Familiarity
    pooling: Pooling | None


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
    log.info("Training on %s patients; on two cores that takes about a minute.", f"{rows.patients:,}")
    jobs: list[Callable[[], Any]] = [partial(_train, rows, settings), partial(score_held_out, rows, settings)]
    trained, (held_out, pooling) = run_all(jobs)
    card = ModelCard(
        name=about.name,
        notice=about.notice,
        # Makers count a model that is trained on their encoder's outputs as derived from it.
        licence=about.licence or (encoder.licence if encoder else None),
        classes=rows.classes,
        feature_width=rows.width,
        embedding_width=trained.width,
        adaptor_sha256=hashlib.sha256(trained.graph).hexdigest(),
        encoder=encoder,
        tiling=tiling,
        labels="tile" if rows.has_tile_labels or _are_single_patches(features.cohort) else "slide",
        pooling=trained.pooling or pooling,
        familiarity=trained.familiarity,
        training=_training_card(rows.filtered(), settings),
        held_out=held_out,
    )
    write_model(out, trained.graph, card)
    return card


def _are_single_patches(cohort: pd.DataFrame) -> bool:
    """Tell whether each row is a picture that names no slide. Otherwise a slide's only row stands for all of it."""
    return (
        "path" in cohort
        and "x" not in cohort
        and cohort.slide.is_unique
        and cohort.path.str.lower().str.endswith(PICTURE_SUFFIXES).all()
    )


def _train(rows: Rows, settings: Settings) -> Trained:
    fitted = fit_adaptor(rows.filtered(), settings)
    distance, familiarity = fit_familiarity(rows, settings.seed)
    example = rows.features(slice(2))
    program = to_onnx(ExportedAdaptor(fitted.adaptor, distance), example, contract.FEATURES, contract.ADAPTOR_OUTPUTS)
    width = fitted.adaptor(example)[0].shape[1]
    # Serving sees every tile, so scores of filtered ones would calibrate it wrongly.
    pooling = fit_pooling(*fitted.cross_fitted) if fitted.cross_fitted and rows.kept.all() else None
    return Trained(program.model_proto.SerializeToString(), width, familiarity, pooling)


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
