"""The one way from training rows to a whole model. What ships and what is measured both come from `fit_model`."""

from dataclasses import dataclass, replace
from enum import Flag, auto

import numpy as np
import torch
from torch import nn

from siteblind.model.card import Familiarity
from siteblind.model.pooling import TileScores, pool
from siteblind.triton import contract
from siteblind.types import Floats
from siteblind_training.adaptor.blind import BlindAdaptor, BlindSettings, fit_general_path, fit_head
from siteblind_training.adaptor.methods import Settings
from siteblind_training.adaptor.network import Adaptor
from siteblind_training.adaptor.paper import PaperSettings, fit_paper
from siteblind_training.adaptor.sites import Sites, fit_sites
from siteblind_training.cohort.features import CHUNK_ROWS
from siteblind_training.cohort.rows import Rows
from siteblind_training.heads.attention import candidates
from siteblind_training.heads.familiarity import Distance, fit_familiarity
from siteblind_training.heads.pooling import WORTHWHILE_GAIN
from siteblind_training.heads.slide_head import Question, SlideHead, attention_head, simple_head

MOST_ATTENTION_ROWS = 2_000_000
"""Attention sees more rows than the rest of training, because a sample of a slide can miss its focus."""
POOLING_FOLDS, POOLING_ROWS = 4, 50_000


class Part(Flag):
    """No part changes an earlier one, so a measurement can leave out those that it does not read."""

    PROFILES = 0
    GENERAL_PATH = auto()
    TILE_SCORES = auto()
    SLIDE_SCORES = auto()
    FAMILIARITY = auto()


WHOLE = ~Part.PROFILES


@dataclass(frozen=True)
class Fitted:
    adaptor: Adaptor
    adversary: nn.Module | None
    """It is kept only so that an audit can set its guesses beside a fresh probe's."""
    sites: Sites | None = None
    head: SlideHead | None = None
    familiarity: tuple[Distance, Familiarity] | None = None

    @torch.no_grad()
    def outputs(self, rows: Rows, named: bool) -> dict[str, Floats]:
        """Return what serving would. If the hospitals are `named`, each that has a profile gets it."""
        numbers = np.zeros(len(rows.sites), np.int32)
        if named and self.sites:
            numbers[list(self.sites.profiles)] = 1 + np.arange(len(self.sites.profiles))
        chunks = zip(rows.chunks(), torch.tensor(numbers[rows.site]).split(CHUNK_ROWS), strict=True)
        found = [self.adaptor(*chunk) for chunk in chunks]
        return {name: torch.cat([each[name] for each in found]).numpy() for name in found[0]}

    def embed(self, rows: Rows, named: bool = False) -> Floats:
        return self.outputs(rows, named)[contract.EMBEDDING]

    def slide_scores(self, rows: Rows) -> Floats:
        """Return each slide's score for each class at a named hospital, with the slides in order of code."""
        assert self.head
        outputs = (self.outputs(rows.subset(own), named=True) for own in rows.by_slide())
        tiles = (TileScores(each[contract.PROBABILITIES], each.get(contract.EVIDENCE)) for each in outputs)
        return np.stack([pool(each, self.head.fitted.pooling) for each in tiles])

    @torch.no_grad()
    def guess_site(self, rows: Rows) -> Floats:
        assert self.adversary
        return np.asarray(self.adversary(rows.features()).softmax(dim=1))


def fit_model(rows: Rows, settings: Settings, parts: Part = WHOLE, question: Question | None = None) -> Fitted:
    """Fit a model on these rows, and on nothing else. Slide scores need a `question` to answer."""
    question = question if rows.classes and Part.SLIDE_SCORES in parts else None
    if isinstance(settings, PaperSettings):
        fitted = _fit_paper(rows, settings, question)
    else:
        fitted = _fit_blind(rows, settings, parts, question)
    return replace(fitted, familiarity=fit_familiarity(rows, settings.seed) if Part.FAMILIARITY in parts else None)


def _fit_paper(rows: Rows, settings: PaperSettings, question: Question | None) -> Fitted:
    head = None
    if question:  # Pooling is calibrated on held-out scores, which takes a second training.
        held_out = rows.folds(POOLING_FOLDS, settings.seed)[0]
        unseen = rows.subset(held_out).thinned(POOLING_ROWS, settings.seed)
        outputs = _fit_paper(rows.subset(~held_out), settings, None).outputs(unseen, named=False)
        head = simple_head(unseen, outputs[contract.PROBABILITIES], question, settings.seed)
    return Fitted(*fit_paper(rows.filtered(), settings), head=head)


def _fit_blind(every_row: Rows, settings: BlindSettings, parts: Part, question: Question | None) -> Fitted:
    rows = every_row.thinned(settings.max_rows, settings.seed)
    sites, disease, head = fit_sites(rows, settings.width, settings.seed), None, None
    general, adversary = fit_general_path(rows, sites, settings) if Part.GENERAL_PATH in parts else (None, None)
    if rows.classes and (question or Part.TILE_SCORES in parts):
        disease, cross_fitted = fit_head(rows, sites, settings)
        if question:
            simple = simple_head(rows.labelled(), cross_fitted, question, settings.seed)
            heads = [*_attention_heads(every_row.labelled(), sites, question, settings.seed), simple]
            # Attention holds better at other hospitals than these folds can show, so it wins a close contest.
            head = min(heads, key=lambda each: each.fitted.loss - WORTHWHILE_GAIN * bool(each.evidence))
    return Fitted(BlindAdaptor(sites, general, disease, head.evidence if head else None), adversary, sites, head)


def _attention_heads(rows: Rows, sites: Sites, question: Question, seed: int) -> list[SlideHead]:
    if question.by_tile or len(rows) == len(np.unique(rows.slide)) or rows.patients < 2:
        return []
    bags = rows.thinned(MOST_ATTENTION_ROWS, seed)
    return [attention_head(bags, sites, each, seed) for each in candidates(len(rows.classes), question.positive)]
