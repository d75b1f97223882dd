"""The held-out figures of a model card: the same training, without a quarter of the patients."""

import numpy as np

from siteblind.model.card import HeldOut, Pooling
from siteblind.types import Floats
from siteblind_training.adaptor.methods import Settings, fit_adaptor
from siteblind_training.audit.metrics import defined, macro_auc, site_aucs
from siteblind_training.audit.probes import guess_sites, linear_probe, mlp_probe, tuned_disease_probe
from siteblind_training.cohort.rows import Rows
from siteblind_training.heads.pooling import fit_pooling

FOLDS = 4
PROBE_ROWS = 6000
HELD_OUT_ROWS = 50_000


def score_held_out(rows: Rows, settings: Settings) -> tuple[HeldOut, Pooling]:
    """Return the card's figures for the held-out patients, and a pooling that is fitted on them."""
    fold, seed = rows.folds(FOLDS, settings.seed)[0], settings.seed
    seen, unseen = rows.subset(~fold).filtered(), rows.subset(fold).thinned(HELD_OUT_ROWS, seed)
    fitted, train, test = fit_adaptor(seen, settings), seen.thinned(PROBE_ROWS, seed), unseen.thinned(PROBE_ROWS, seed)
    raw_train, raw_test, (embeddings, probabilities) = (
        train.features().numpy(),
        test.features().numpy(),
        fitted.apply(test),
    )
    figures = HeldOut(
        patients=unseen.patients,
        site_auc=_site_auc(fitted.apply(train)[0], train, embeddings, test),
        site_auc_raw=_site_auc(raw_train, train, raw_test, test),
        disease_auc=defined(macro_auc(test.label, probabilities)),
        disease_auc_raw=defined(macro_auc(test.label, tuned_disease_probe(raw_train, train, raw_test))),
    )
    return figures, fit_pooling(unseen, fitted.apply(unseen)[1])


def _site_auc(of_train: Floats, train: Rows, of_test: Floats, test: Rows) -> float | None:
    guesses = [
        guess for probe in (linear_probe, mlp_probe) for guess in guess_sites(probe, of_train, train, of_test, test)
    ]
    return defined(float(np.max([site_aucs(test, guess, np.ones((1, len(test)))) for guess in guesses])))
