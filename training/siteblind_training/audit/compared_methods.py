"""The methods that an audit compares. Only ComBat and our profiles are told a test tile's site."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch.nn.functional import one_hot

from siteblind.triton import contract
from siteblind.types import Floats
from siteblind_training.adaptor.blind import BlindSettings
from siteblind_training.adaptor.methods import Settings
from siteblind_training.adaptor.paper import PaperSettings
from siteblind_training.adaptor.tiles import centred
from siteblind_training.audit.combat import ComBat
from siteblind_training.audit.leace import Leace
from siteblind_training.cohort.rows import Rows
from siteblind_training.fitting import Part, fit_model

type Method = Literal["raw", "combat", "leace", "paper", "blind", "named"]
TITLES: dict[Method, str] = {
    "raw": "Raw features",
    "combat": "ComBat",
    "leace": "LEACE",
    "paper": "Paper's adaptor",
    "blind": "siteblind, unnamed",
    "named": "siteblind, named",
}


@dataclass(frozen=True)
class MethodOutput:
    seen: Floats
    """These are the embeddings of the training rows."""
    unseen: Floats
    """These embeddings, and the fields that follow, are those of the test rows."""
    head: Floats | None = None
    """An adaptor's own probabilities need not come from its embedding, so no method is ranked by them."""
    adversary: Floats | None = None


def run_method(
    method: Method, train: Rows, test: Rows, settings: BlindSettings, with_head: bool = False
) -> MethodOutput:
    if method in ("paper", "blind"):
        return run_adaptor(train, test, settings if method == "blind" else PaperSettings(seed=settings.seed), with_head)
    if method == "named":
        sites = fit_model(train, settings, Part.PROFILES).sites
        assert sites
        return MethodOutput(sites.embed(train), sites.joined_by(test).embed(test))
    correct = _correction(method, train)
    return MethodOutput(correct(train), correct(test))


def run_adaptor(train: Rows, test: Rows, settings: Settings, with_head: bool) -> MethodOutput:
    fitted = fit_model(train, settings, Part.GENERAL_PATH | Part.TILE_SCORES if with_head else Part.GENERAL_PATH)
    found = fitted.outputs(test, named=False)
    return MethodOutput(
        fitted.embed(train), found[contract.EMBEDDING], found.get(contract.PROBABILITIES), fitted.guess_site(test)
    )


def _correction(method: Method, train: Rows) -> Callable[[Rows], Floats]:
    if method == "combat":
        return ComBat(train).apply
    if method == "leace":
        # Both less their class means, so that the site is erased within each class.
        label, sites = torch.tensor(train.label), one_hot(torch.tensor(train.site), len(train.sites)).double()
        eraser = Leace(centred(train.features().double(), label).numpy(), centred(sites, label).numpy())
        return lambda rows: eraser.apply(rows.features().numpy())
    return lambda rows: rows.features().numpy()
