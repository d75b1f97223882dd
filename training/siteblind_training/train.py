"""From a cohort and its features to a model folder."""

import hashlib
import logging
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from siteblind.card import EncoderCard, Familiarity, ModelCard, Pooling, Tiling, TrainingCard
from siteblind.errors import CohortError
from siteblind.triton import contract
from siteblind_training.adaptor.blind import BlindSettings
from siteblind_training.adaptor.calibration import fit_pooling
from siteblind_training.adaptor.data import Rows
from siteblind_training.adaptor.familiarity import Distance, fit_familiarity
from siteblind_training.adaptor.hardware import run_both
from siteblind_training.adaptor.methods import Settings, fit_adaptor
from siteblind_training.adaptor.network import Adaptor
from siteblind_training.adaptor.paper import PaperSettings
from siteblind_training.audit.rehearsal import Findings, Split, held_out_card, probe_raw, rehearse
from siteblind_training.confounding import require_separable
from siteblind_training.export.graph import to_onnx
from siteblind_training.features import Features, open_features
from siteblind_training.model_folder import write_model

log = logging.getLogger(__name__)


class Served(nn.Module):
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
class About:
    """What a model's card says besides what training finds."""

    name: str
    notice: str
    licence: str | None = None
    encoder: EncoderCard | None = None
    tiling: Tiling | None = None
    """With `encoder`, for features that do not say how they were made."""


def train_model(table: Path, features: Path, out: Path, settings: Settings, about: About) -> ModelCard:
    with open_features(table, features) as opened:
        about = _completed(about, opened)
        return _train_and_write(Rows.of(opened.cohort, opened.values), out, settings, about)


def _completed(about: About, features: Features) -> About:
    if card := features.card:
        if about.encoder not in (None, card.encoder) or (card.tiling and about.tiling):
            raise CohortError("These features record their encoder and tiling; leave out the options that name others.")
        about = replace(about, encoder=card.encoder, tiling=card.tiling or about.tiling)
    if about.encoder and about.encoder.width != features.values.shape[1]:
        raise CohortError(
            f"The features are {features.values.shape[1]} wide, but {about.encoder.name} gives {about.encoder.width}; "
            "name the encoder that made them."
        )
    # Makers count a model that is trained on their encoder's outputs as derived from it.
    return replace(about, licence=about.licence or (about.encoder.licence if about.encoder else None))


def _train_and_write(rows: Rows, out: Path, settings: Settings, about: About) -> ModelCard:
    require_separable(rows)
    out.mkdir(parents=True, exist_ok=True)  # Refuse a bad folder before the slow part.
    log.info("Training on %s patients; on two cores that takes about a minute.", f"{rows.patients:,}")
    split = Split.of(rows, settings.seed)
    trained, rehearsal = run_both(partial(_train, rows, settings), partial(_rehearse, split, settings))
    raw, ours, pooling = rehearsal
    card = ModelCard(
        name=about.name,
        notice=about.notice,
        licence=about.licence,
        classes=rows.classes,
        feature_width=rows.width,
        embedding_width=trained.width,
        adaptor_sha256=hashlib.sha256(trained.graph).hexdigest(),
        encoder=about.encoder,
        tiling=about.tiling,
        labels=_labels(rows),
        pooling=trained.pooling or pooling,
        familiarity=trained.familiarity,
        training=_training_card(rows.filtered(), settings),
        held_out=held_out_card(split, raw, ours),
    )
    write_model(out, trained.graph, card)
    return card


def _train(rows: Rows, settings: Settings) -> Trained:
    fitted = fit_adaptor(rows.filtered(), settings)
    distance, familiarity = fit_familiarity(rows, settings.seed)
    example = rows.features(slice(2))
    program = to_onnx(Served(fitted.adaptor, distance), example, contract.FEATURES, contract.ADAPTOR_OUTPUTS)
    with torch.no_grad():
        width = fitted.adaptor(example)[0].shape[1]
    # Serving sees every tile, so scores of filtered ones would calibrate it wrongly.
    pooling = fit_pooling(*fitted.cross_fitted) if fitted.cross_fitted and rows.kept.all() else None
    return Trained(program.model_proto.SerializeToString(), width, familiarity, pooling)


def _rehearse(split: Split, settings: Settings) -> tuple[Findings, Findings, Pooling]:
    ours, probabilities = rehearse(split, settings)
    return probe_raw(split), ours, fit_pooling(split.test, probabilities)


def _labels(rows: Rows) -> Literal["slide", "tile"]:
    """Labels describe tiles if they vary within a slide, or if every row stands alone."""
    return "tile" if rows.has_tile_labels or len(np.unique(rows.slide)) == len(rows) else "slide"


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
