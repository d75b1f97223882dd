"""The figures of a model card. Each comes from whole models that were fitted without the patients that they score."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from siteblind.model.card import HeldOut, OperatingPoint
from siteblind.triton import contract
from siteblind.types import Floats, Integers, Mask
from siteblind_training.adaptor.methods import Settings
from siteblind_training.adaptor.paper import PaperSettings
from siteblind_training.audit.metrics import site_aucs
from siteblind_training.audit.probes import guess_sites, linear_probe, mlp_probe, tuned_disease_probe
from siteblind_training.cohort.rows import Rows
from siteblind_training.figures import cross_validated_interval, defined, macro_aucs, patient_weights
from siteblind_training.fitting import Fitted, Part, fit_model
from siteblind_training.heads.operating_point import CONFIDENCE, fit_threshold
from siteblind_training.heads.pooling import fit_search
from siteblind_training.heads.slide_head import Question, SlideHead

FOLDS, DRAWS = 4, 400
PROBE_ROWS, SCORED_ROWS = 6000, 50_000


@dataclass(frozen=True)
class Scores:
    """Each array has a row for each held-out tile, or for each slide, which then stands under its first tile."""

    position: Integers
    truth: Integers
    patient: Integers
    probabilities: Floats

    @classmethod
    def of(cls, rows: Rows, probabilities: Floats, class_weights: Floats) -> Scores:
        weighted = probabilities * class_weights
        return cls(rows.position, rows.label, rows.patient, weighted / weighted.sum(axis=1, keepdims=True))

    @classmethod
    def joined(cls, parts: list[Scores]) -> Scores:
        order = np.concatenate([part.position for part in parts]).argsort()
        return cls(
            *(np.concatenate(each)[order] for each in zip(*(vars(part).values() for part in parts), strict=True))
        )

    def aucs(self, seed: int) -> Floats:
        """Return the AUC, followed by its draws from resampling the patients."""
        random = np.random.default_rng(seed)
        return macro_aucs(self.truth, self.probabilities, patient_weights(self.patient, DRAWS, random))


@dataclass(frozen=True)
class Fold:
    patients: int
    scores: dict[str, Scores]
    """Each is under the name of the card's figure that it gives, and `tiles` has those of all tiles."""
    site_aucs: tuple[float | None, float | None] = (None, None)


def fold_jobs(rows: Rows, settings: Settings, question: Question) -> list[Callable[[], Fold]]:
    """The first fold also probes the hospital. It is the only one without labels, and for the paper's slow method."""
    folds = rows.folds(FOLDS, settings.seed)[: 1 if isinstance(settings, PaperSettings) or not rows.classes else None]
    return [partial(_score_fold, rows, fold, settings, question, not number) for number, fold in enumerate(folds)]


def out_of_fold(folds: list[Fold], rows: Rows, question: Question, seed: int) -> dict[str, Scores]:
    """Join the folds' scores. With tile labels, the slides of a search are made up from the held-out tiles."""
    names = dict.fromkeys(name for fold in folds for name in fold.scores)
    found = {name: Scores.joined([fold.scores[name] for fold in folds if name in fold.scores]) for name in names}
    tiles, positive = found.get("tiles"), question.positive
    if tiles and positive is not None and 0 < np.mean(tiles.truth == positive) < 1:
        made_up = fit_search(rows.subset(tiles.position), tiles.probabilities, positive, True, seed)
        found["slide_auc"] = Scores(np.arange(len(made_up.truth)), made_up.truth, made_up.patient, made_up.scores)
    return found


def held_out_figures(
    folds: list[Fold], scores: dict[str, Scores], rows: Rows, question: Question, seed: int
) -> HeldOut:
    """Work out the figures, and say of each missing one why it is missing."""
    aucs = {name: scores[name].aucs(seed) for name in ("disease_auc", "disease_auc_raw", "slide_auc") if name in scores}
    values = dict(zip(("site_auc", "site_auc_raw"), folds[0].site_aucs, strict=True))
    values |= {"disease_auc": None, "disease_auc_raw": None} | {name: defined(each[0]) for name, each in aucs.items()}
    few = "the held-out patients do not include two classes" if rows.classes else "the cohort has no labels"
    is_share = rows.classes and question.by_tile and not question.is_search
    causes = {
        "site_auc": "the held-out quarter needs two hospitals in one class, one of them with three patients there",
        "disease_auc": few,
        "slide_auc": "the labels describe tiles, and no positive class was named" if is_share else few,
    }
    return HeldOut(
        patients=folds[0].patients,
        **values,
        intervals={name: found for name, each in aucs.items() if (found := cross_validated_interval(each))},
        missing={name: cause for name, cause in causes.items() if values.get(name) is None},
    )


def operating_point(head: SlideHead | None, slides: Scores | None, question: Question) -> OperatingPoint | None:
    """Take the lower of the thresholds that the folds' models and the model's own members give.

    The first owe nothing to the patients that they score, but only the second are on exactly the model's scale.
    """
    if question.sensitivity is None or head is None or slides is None:
        return None
    column, own = question.sought, head.fitted
    threshold = min(
        fit_threshold(scores[truth == column, column], patient[truth == column], question.sensitivity)
        for scores, truth, patient in (
            (slides.probabilities, slides.truth, slides.patient),
            (own.scores, own.truth, own.patient),
        )
    )
    specificity = round(float(np.mean(slides.probabilities[slides.truth != column, column] < threshold)), 4)
    return OperatingPoint(
        threshold=threshold, sensitivity=question.sensitivity, specificity=specificity, confidence=CONFIDENCE
    )


def _score_fold(rows: Rows, held_out: Mask, settings: Settings, question: Question, probes_site: bool) -> Fold:
    seen, unseen, seed = rows.subset(~held_out), rows.subset(held_out), settings.seed
    can_learn = bool(rows.classes) and seen.labelled().filtered().patients > 1 and len(unseen.labelled()) > 0
    parts = Part.PROFILES if not can_learn else Part.TILE_SCORES if question.by_tile else Part.SLIDE_SCORES
    fitted = fit_model(seen, settings, parts, question)
    scores = _disease_scores(fitted, seen, unseen.labelled(), rows, seed) if can_learn else {}
    return Fold(unseen.patients, scores, _site_aucs(fitted, seen, unseen, seed) if probes_site else (None, None))


def _disease_scores(fitted: Fitted, seen: Rows, unseen: Rows, everyone: Rows, seed: int) -> dict[str, Scores]:
    # A fold with many of a class is scored by a model that saw few. Undoing that keeps a pooled AUC unbiased.
    before, after = (each.labelled().patient_counts().sum(axis=0) + 0.5 for each in (seen, everyone))
    scores_of = partial(Scores.of, class_weights=after / before)
    train, test = seen.labelled().filtered().thinned(PROBE_ROWS, seed), unseen.thinned(PROBE_ROWS // FOLDS, seed)
    scores = {
        "disease_auc": scores_of(test, fitted.outputs(test, named=True)[contract.PROBABILITIES]),
        "disease_auc_raw": scores_of(
            test, tuned_disease_probe(train.features().numpy(), train, test.features().numpy())
        ),
    }
    if fitted.head:
        first = np.unique(unseen.slide, return_index=True)[1]
        return scores | {"slide_auc": scores_of(unseen.subset(first), fitted.slide_scores(unseen))}
    tiles = unseen.thinned(SCORED_ROWS, seed)
    return scores | {"tiles": scores_of(tiles, fitted.outputs(tiles, named=True)[contract.PROBABILITIES])}


def _site_aucs(fitted: Fitted, seen: Rows, unseen: Rows, seed: int) -> tuple[float | None, float | None]:
    """Return the AUC of the strongest fresh probe on the embedding, and that on the raw features."""
    if len(seen.sites) < 2 or not (known := np.isin(unseen.site, seen.site)).any():
        return None, None
    train, test = (each.thinned(PROBE_ROWS, seed).with_unknown_class() for each in (seen, unseen.subset(known)))

    def strongest(embed: Callable[[Rows], Floats]) -> float | None:
        probed = embed(train), train, embed(test), test
        guesses = (guess for probe in (linear_probe, mlp_probe) for guess in guess_sites(probe, *probed))
        return defined(float(np.max([site_aucs(test, guess, np.ones((1, len(test)))) for guess in guesses])))

    return strongest(partial(fitted.embed, named=True)), strongest(lambda each: each.features().numpy())
