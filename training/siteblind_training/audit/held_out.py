"""The held-out figures of a model card, which are taken on a quarter of the patients."""

from collections.abc import Callable

import numpy as np

from siteblind.model.card import HeldOut
from siteblind.types import Floats
from siteblind_training.adaptor.blind import BlindSettings
from siteblind_training.adaptor.paper import PaperSettings, fit_paper
from siteblind_training.adaptor.sites import fit_sites
from siteblind_training.audit.metrics import site_aucs
from siteblind_training.audit.probes import guess_sites, linear_probe, mlp_probe, tuned_disease_probe
from siteblind_training.cohort.rows import Rows
from siteblind_training.figures import defined, macro_auc
from siteblind_training.heads.slide_head import Question, SlideHead

FOLDS = 4
PROBE_ROWS = 6000
HELD_OUT_ROWS = 50_000


def held_out_split(rows: Rows, seed: int) -> tuple[Rows, Rows]:
    fold = rows.folds(FOLDS, seed)[0]
    return rows.subset(~fold), rows.subset(fold)


def score_paper(rows: Rows, settings: PaperSettings) -> tuple[HeldOut, Rows, Floats]:
    """Train a second time. Return the figures for the held-out patients, their rows and their probabilities."""
    seen, unseen = held_out_split(rows, settings.seed)
    fitted, unseen = fit_paper(seen.filtered(), settings), unseen.thinned(HELD_OUT_ROWS, settings.seed)
    probabilities = fitted.apply(unseen)[1]
    figures = _figures(seen, unseen, lambda each: fitted.apply(each)[0], settings.seed)
    return _with_disease(figures, seen, unseen, probabilities, settings.seed), unseen, probabilities


def with_slide_figures(figures: HeldOut, head: SlideHead | None, question: Question) -> HeldOut:
    """Add the slides' AUC, and say of each missing figure why it is missing."""
    has_slides = head is not None and (question.is_search or not question.by_tile)
    slide_auc = defined(macro_auc(head.fitted.truth, head.fitted.scores)) if head and has_slides else None
    few = "the held-out patients do not include two classes" if head else "the cohort has no labels"
    causes = {
        "site_auc": "the held-out quarter needs two hospitals in one class, one of them with three patients there",
        "disease_auc": few,
        "slide_auc": "the labels describe tiles, and no positive class was named" if head and not has_slides else few,
    }
    figures = figures.model_copy(update={"slide_auc": slide_auc})
    missing = {name: cause for name, cause in causes.items() if getattr(figures, name) is None}
    return figures.model_copy(update={"missing": missing})


def score_blind(rows: Rows, cross_fitted: Floats | None, settings: BlindSettings) -> HeldOut:
    """`cross_fitted` has the labelled rows' probabilities, each from a fit that left the patient out."""
    seen, unseen = held_out_split(rows, seed := settings.seed)
    sites = fit_sites(seen, settings.width, seed)
    figures = _figures(seen, unseen.subset(np.isin(unseen.site, seen.site)), sites.embed, seed)
    if cross_fitted is None:
        return figures
    seen, unseen = held_out_split(labelled := rows.labelled(), seed)
    return _with_disease(figures, seen, unseen, cross_fitted[np.isin(labelled.position, unseen.position)], seed)


def _figures(seen: Rows, unseen: Rows, embed: Callable[[Rows], Floats], seed: int) -> HeldOut:
    train, test = (each.thinned(PROBE_ROWS, seed).with_unknown_class() for each in (seen, unseen))
    return HeldOut(
        patients=unseen.patients,
        site_auc=_site_auc(embed(train), train, embed(test), test) if len(test) else None,
        site_auc_raw=_site_auc(train.features().numpy(), train, test.features().numpy(), test) if len(test) else None,
        disease_auc=None,
        disease_auc_raw=None,
    )


def _with_disease(figures: HeldOut, seen: Rows, unseen: Rows, probabilities: Floats, seed: int) -> HeldOut:
    train, test = seen.filtered().thinned(PROBE_ROWS, seed), unseen.thinned(PROBE_ROWS, seed)
    raw = tuned_disease_probe(train.features().numpy(), train, test.features().numpy())
    ours = probabilities[np.isin(unseen.position, test.position)]
    aucs = {"disease_auc": macro_auc(test.label, ours), "disease_auc_raw": macro_auc(test.label, raw)}
    return figures.model_copy(update={name: defined(auc) for name, auc in aucs.items()})


def _site_auc(of_train: Floats, train: Rows, of_test: Floats, test: Rows) -> float | None:
    guesses = [
        guess for probe in (linear_probe, mlp_probe) for guess in guess_sites(probe, of_train, train, of_test, test)
    ]
    return defined(float(np.max([site_aucs(test, guess, np.ones((1, len(test)))) for guess in guesses])))
