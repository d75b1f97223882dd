"""From a cohort and its features to a model folder."""

import hashlib
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from siteblind.card import Familiarity, ModelCard, Pooling, TrainingCard
from siteblind.triton import contract
from siteblind_training.adaptor.calibration import fit_pooling
from siteblind_training.adaptor.data import Rows
from siteblind_training.adaptor.familiarity import Distance, fit_familiarity
from siteblind_training.adaptor.hardware import run_both
from siteblind_training.adaptor.methods import Settings, fit_adaptor
from siteblind_training.adaptor.network import Adaptor
from siteblind_training.adaptor.paper import PaperSettings
from siteblind_training.audit.rehearsal import Findings, Split, held_out_card, probe_raw, rehearse
from siteblind_training.cohort import read_cohort
from siteblind_training.confounding import require_separable
from siteblind_training.export.graph import to_onnx
from siteblind_training.features import read_features
from siteblind_training.model_folder import write_model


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


def train_model(
    table: Path, features_file: Path, out: Path, settings: Settings, *, name: str, notice: str, licence: str | None
) -> ModelCard:
    cohort = read_cohort(table)
    features = read_features(features_file, cohort)
    rows = Rows.of(cohort, features.values)
    require_separable(rows)
    out.mkdir(parents=True, exist_ok=True)  # Refuse a bad folder before the slow part.
    split = Split.of(rows, settings.seed)
    trained, rehearsal = run_both(partial(_train, rows, settings), partial(_rehearse, split, settings))
    raw, ours, pooling = rehearsal
    card = ModelCard(
        name=name,
        notice=notice,
        licence=licence,
        classes=rows.classes,
        feature_width=rows.width,
        embedding_width=trained.width,
        adaptor_sha256=hashlib.sha256(trained.graph).hexdigest(),
        encoder=features.card.encoder if features.card else None,
        tiling=features.card.tiling if features.card else None,
        labels=_labels(rows),
        pooling=trained.pooling or pooling,
        familiarity=trained.familiarity,
        training=_training_card(rows, settings),
        held_out=held_out_card(split, raw, ours),
    )
    write_model(out, trained.graph, card)
    return card


def _train(rows: Rows, settings: Settings) -> Trained:
    fitted = fit_adaptor(rows, settings)
    distance, familiarity = fit_familiarity(rows, settings.seed)
    example = rows.features(slice(2))
    program = to_onnx(Served(fitted.adaptor, distance), example, contract.FEATURES, contract.ADAPTOR_OUTPUTS)
    with torch.no_grad():
        width = fitted.adaptor(example)[0].shape[1]
    pooling = fit_pooling(*fitted.cross_fitted) if fitted.cross_fitted else None
    return Trained(program.model_proto.SerializeToString(), width, familiarity, pooling)


def _rehearse(split: Split, settings: Settings) -> tuple[Findings, Findings, Pooling]:
    ours, probabilities = rehearse(split, settings)
    return probe_raw(split), ours, fit_pooling(split.test, probabilities)


def _labels(rows: Rows) -> Literal["slide", "tile"]:
    """Labels describe tiles if they vary within a slide, or if every row stands alone."""
    return "tile" if rows.has_tile_labels or len(np.unique(rows.slide)) == len(rows) else "slide"


def _training_card(rows: Rows, settings: Settings) -> TrainingCard:
    (flat,) = pd.json_normalize(asdict(settings)).astype(object).to_dict("records")
    return TrainingCard(
        method="paper" if isinstance(settings, PaperSettings) else "blind",
        settings={key: value for key, value in flat.items() if value is not None},
        rows=len(rows),
        slides=len(np.unique(rows.slide)),
        patients=rows.patients,
        sites=len(rows.sites),
    )
