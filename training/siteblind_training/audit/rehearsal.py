"""The held-out figures of a model card: the same training, without a quarter of the patients."""

from dataclasses import dataclass

import numpy as np

from siteblind.aliases import Floats
from siteblind.card import HeldOut
from siteblind_training.adaptor.data import Rows
from siteblind_training.adaptor.methods import Settings, fit_adaptor
from siteblind_training.audit.metrics import defined, macro_auc, site_aucs
from siteblind_training.audit.probes import guess_sites, linear_probe, mlp_probe, tuned_disease_probe

FOLDS = 4
PROBE_ROWS = 6000
HELD_OUT_ROWS = 50_000


@dataclass(frozen=True)
class Split:
    train: Rows
    test: Rows
    seed: int

    @classmethod
    def of(cls, rows: Rows, seed: int) -> "Split":
        held_out = rows.folds(FOLDS, seed)[0]
        return cls(rows.subset(~held_out).filtered(), rows.subset(held_out).thinned(HELD_OUT_ROWS, seed), seed)

    def samples(self) -> tuple[Rows, Rows]:
        return self.train.thinned(PROBE_ROWS, self.seed), self.test.thinned(PROBE_ROWS, self.seed)


@dataclass(frozen=True)
class Findings:
    site_auc: float | None
    disease_auc: float | None


def rehearse(split: Split, settings: Settings) -> tuple[Findings, Floats]:
    """Also returns the probabilities of the held-out rows."""
    fitted = fit_adaptor(split.train, settings)
    train, test = split.samples()
    embeddings, probabilities = fitted.apply(test)
    findings = _findings(fitted.apply(train)[0], train, embeddings, test, probabilities)
    return findings, fitted.apply(split.test)[1]


def probe_raw(split: Split) -> Findings:
    train, test = split.samples()
    seen, unseen = train.features().numpy(), test.features().numpy()
    return _findings(seen, train, unseen, test, tuned_disease_probe(seen, train, unseen))


def held_out_card(split: Split, raw: Findings, ours: Findings) -> HeldOut:
    return HeldOut(
        patients=split.test.patients,
        site_auc_raw=raw.site_auc,
        site_auc=ours.site_auc,
        disease_auc_raw=raw.disease_auc,
        disease_auc=ours.disease_auc,
    )


def _findings(seen: Floats, train: Rows, unseen: Floats, test: Rows, probabilities: Floats) -> Findings:
    guesses = [guess for probe in (linear_probe, mlp_probe) for guess in guess_sites(probe, seen, train, unseen, test)]
    strongest = np.max([site_aucs(test, guess, np.ones((1, len(test)))) for guess in guesses])
    return Findings(defined(float(strongest)), defined(macro_auc(test.label, probabilities)))
