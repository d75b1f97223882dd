"""From a cohort and its features to a model folder."""

import hashlib
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from siteblind.card import ModelCard, TrainingCard
from siteblind.errors import CohortError
from siteblind.triton import contract
from siteblind_training.adaptor.data import Rows
from siteblind_training.adaptor.paper import PaperSettings, fit_paper
from siteblind_training.cohort import read_cohort
from siteblind_training.export.graph import to_onnx
from siteblind_training.features import read_features
from siteblind_training.model_folder import write_model


def train_model(
    table: Path, features_file: Path, out: Path, settings: PaperSettings, *, name: str, notice: str, licence: str | None
) -> ModelCard:
    cohort = read_cohort(table)
    features = read_features(features_file, cohort)
    rows = Rows.of(cohort, features.values)
    if len(rows.classes) < 2 or len(rows.sites) < 2:
        raise CohortError(f"{table} needs at least two labels and two sites; add slides.")
    adaptor = fit_paper(rows, settings)
    outputs = [contract.EMBEDDING, contract.PROBABILITIES]
    graph = to_onnx(adaptor, torch.zeros(2, rows.width), contract.FEATURES, outputs).model_proto.SerializeToString()
    card = ModelCard(
        name=name,
        notice=notice,
        licence=licence,
        classes=rows.classes,
        feature_width=rows.width,
        embedding_width=settings.width,
        adaptor_sha256=hashlib.sha256(graph).hexdigest(),
        encoder=features.card.encoder if features.card else None,
        tiling=features.card.tiling if features.card else None,
        training=TrainingCard(
            method="paper",
            settings=asdict(settings),
            rows=len(rows),
            slides=len(np.unique(rows.slide)),
            patients=len(np.unique(rows.patient)),
            sites=len(rows.sites),
        ),
    )
    write_model(out, graph, card)
    return card
