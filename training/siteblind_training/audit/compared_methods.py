"""The methods that an audit compares. None is told a test tile's site, except ComBat, which cannot work without."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch.nn.functional import one_hot

from siteblind.types import Floats
from siteblind_training.adaptor.blind import BlindSettings
from siteblind_training.adaptor.methods import Settings, fit_adaptor
from siteblind_training.adaptor.paper import PaperSettings
from siteblind_training.adaptor.tiles import centred
from siteblind_training.audit.combat import ComBat
from siteblind_training.audit.leace import Leace
from siteblind_training.audit.probes import tuned_disease_probe
from siteblind_training.cohort.rows import Rows

type Method = Literal["raw", "combat", "leace", "paper", "blind"]
TITLES: dict[Method, str] = {
    "raw": "Raw features",
    "combat": "ComBat",
    "leace": "LEACE",
    "paper": "Paper's adaptor",
    "blind": "siteblind, unnamed",
}


@dataclass(frozen=True)
class MethodOutput:
    seen: Floats
    """These are the embeddings of the training rows."""
    unseen: Floats
    """These embeddings, and the fields that follow, are those of the test rows."""
    probabilities: Floats
    adversary: Floats | None = None


def run_method(method: Method, train: Rows, test: Rows, settings: BlindSettings) -> MethodOutput:
    if method in ("paper", "blind"):
        return run_adaptor(train, test, settings if method == "blind" else PaperSettings(seed=settings.seed))
    correct = _correction(method, train)
    seen, unseen = correct(train), correct(test)
    return MethodOutput(seen, unseen, tuned_disease_probe(seen, train, unseen))


def run_adaptor(train: Rows, test: Rows, settings: Settings) -> MethodOutput:
    fitted = fit_adaptor(train, settings)
    return MethodOutput(fitted.apply(train)[0], *fitted.apply(test), fitted.guess_site(test))


def predict_disease(method: Method, train: Rows, test: Rows, settings: BlindSettings) -> Floats:
    # Our disease scores owe nothing to the adversarial stage, which can therefore be left out.
    quick = replace(settings, general=replace(settings.general, steps=1))
    return run_method(method, train, test, quick).probabilities


def _correction(method: Method, train: Rows) -> Callable[[Rows], Floats]:
    if method == "combat":
        return ComBat(train).apply
    if method == "leace":
        # Both less their class means, so that the site is erased within each class.
        label, sites = torch.tensor(train.label), one_hot(torch.tensor(train.site), len(train.sites)).double()
        eraser = Leace(centred(train.features().double(), label).numpy(), centred(sites, label).numpy())
        return lambda rows: eraser.apply(rows.features().numpy())
    return lambda rows: rows.features().numpy()
