"""Lets hospitals join a model, from their own unlabelled slides."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from siteblind.errors import CohortError, ModelError
from siteblind.model.card import ModelCard, ProfileCard
from siteblind.model.shift import PROFILE_ERROR, baseline, threshold
from siteblind.results.hdf5 import KeptTiles, read_reference
from siteblind.scoring.runner import RunnerSettings
from siteblind.triton import contract
from siteblind.types import Floats, Integers, Mask, Progress
from siteblind_training.cohort.columns import NAMES_PATIENT, read_cohort
from siteblind_training.cohort.features import Features
from siteblind_training.embedding.embed import EmbedSettings, temporary_features
from siteblind_training.model_folder import FILES, PRIOR_FILE, Model, model_output, sha256
from siteblind_training.profiles.belonging import require_belonging
from siteblind_training.profiles.graph import GraphOutput, with_profiles
from siteblind_training.profiles.prior import Prior
from siteblind_training.profiles.profile import Profile, estimate_classes, fit_profile, shift_of

log = logging.getLogger(__name__)

FEWEST_PATIENTS, MOST_SLIDES, MOST_ROWS = 8, 200, 20_000
TILES_PER_SLIDE = 200
UNNAMED_SLIDES_PER_PATIENT = 2
"""So many slides that name no patient count as one patient."""


@dataclass(frozen=True)
class Reference:
    """One hospital's features, with a code for each row's patient."""

    site: str
    features: Floats
    patient: Integers


type Shifts = dict[str, tuple[float, float]]
"""These are each hospital's shift before and after it joined, as a multiple of its threshold."""


def adapt_model(model: Model, references: Iterable[Reference]) -> tuple[Model, Shifts]:
    """Return a new version of the model, in which the other hospitals' results are unchanged."""
    prior, card, profiles, shifts = Prior.parse(stored_prior(model)), model.card, {}, {}
    classify = GraphOutput(model.graph, contract.PROBABILITIES) if card.classes else np.ones_like
    for reference in references:
        number = card.profile_number(reference.site, required=False) or len(card.profiles) + 1
        profiles[number] = _profile(prior, reference.features, reference.patient, classify)
        shifts[reference.site] = _shifts(prior, reference, classify, baseline(card, 0))
        own = ProfileCard(name=reference.site, patients=len(np.unique(reference.patient)), adapted=True)
        card = card.model_copy(update={"profiles": [*card.profiles[: number - 1], own, *card.profiles[number:]]})
    graph = with_profiles(model.graph, profiles)
    return replace(model, graph=graph, card=card.model_copy(update={"adaptor_sha256": sha256(graph)})), shifts


def require_adaptable(model: Model, folder: Path, out: Path, inputs: list[Path | None]) -> None:
    """Refuse before the slow part a model that takes no profiles, and an `out` that cannot be written."""
    stored_prior(model)
    if out.resolve() == folder.resolve():
        raise ModelError("A model never changes, so that its results can be traced; choose another `out=`.")
    model_output(out, is_adapted=True, inputs=inputs).require(FILES)


def stored_prior(model: Model) -> bytes:
    if model.card.prior_sha256 is None:
        raise ModelError(
            f"Model {model.card.name} cannot take profiles; train it again with this release's default method."
        )
    if model.prior is None:
        raise model.lacks(PRIOR_FILE)
    return model.prior


def references_in(features: Features, model: Model) -> Iterator[Reference]:
    require_belonging(model, features)
    _require_enough(cohort := features.cohort, features.table)
    for site, rows in cohort.groupby("site").indices.items():
        rows = rows[:: -(-len(rows) // MOST_ROWS)]
        yield Reference(site, np.asarray(features.values[rows], np.float32), pd.factorize(cohort.patient.iloc[rows])[0])


def embedded_for_joining(
    table: Path, card: ModelCard, runner: RunnerSettings, progress: Progress
) -> AbstractContextManager[Features]:
    _require_enough(read_cohort(table, ["path"], for_training=False), table)
    return temporary_features(table, runner, EmbedSettings(sample=TILES_PER_SLIDE, tiling=card.tiling), progress)


def gateway_reference(results: Path, site: str, card: ModelCard) -> Reference:
    """Gather the samples that the gateway kept of the site's latest slides."""
    if not results.is_dir():
        raise CohortError(f"{results.parent} is no gateway's folder; give the one that the gateway has as `state=`.")
    slides: dict[str, KeptTiles] = {}
    for file in sorted(results.glob("*.h5"), key=lambda file: -file.stat().st_mtime):
        if len(slides) < MOST_SLIDES and (found := read_reference(file, site, card)) is not None:
            slides.setdefault(file.stem.rpartition("-")[0], found)
    patients = [each.patient or series for series, each in slides.items()]
    is_named = np.array([bool(each.patient) for each in slides.values()], bool)
    if (count := _counted(pd.Series(patients), is_named)) < FEWEST_PATIENTS:
        raise CohortError(
            f"The gateway has kept {len(slides)} slides of {site} with this model's encoder and tiling. They count as "
            f"{count} patients, and a profile needs {FEWEST_PATIENTS}; check the site's name in `siteblind jobs`, "
            "or wait for more."
        )
    patient = np.repeat(pd.factorize(np.array(patients))[0], [len(each.features) for each in slides.values()])
    return Reference(site, np.concatenate([each.features for each in slides.values()]), patient)


def _require_enough(cohort: pd.DataFrame, table: Path | str) -> None:
    if (unnamed := cohort.site == "").any():
        raise CohortError(
            f"{table}, line {unnamed.idxmax()}: no site; name the hospital that joins in a column `site`."
        )
    for site, own in cohort.groupby("site"):
        distinct, count = own.patient.nunique(), _counted(own.patient, own[NAMES_PATIENT].to_numpy())
        if distinct < FEWEST_PATIENTS:
            raise CohortError(
                f"{site} has slides of {distinct} patients, too few to tell the hospital from them; "
                f"give at least {FEWEST_PATIENTS}, and better 20."
            )
        if count < FEWEST_PATIENTS:
            raise CohortError(
                f"{site} has slides that name no patient, and may be of few; give each patient's id in a column "
                f"`patient`, or give {FEWEST_PATIENTS * UNNAMED_SLIDES_PER_PATIENT} or more, each of another."
            )
        if count < distinct:
            log.warning(
                "Some slides of %s name no patient. If they are of few patients, its profile will be wrong.", site
            )


def _counted(patient: pd.Series, is_named: Mask) -> int:
    return int(patient[is_named].nunique() + patient[~is_named].nunique() // UNNAMED_SLIDES_PER_PATIENT)


def _profile(prior: Prior, features: Floats, patient: Integers, classify: Callable[[Floats], Floats]) -> Profile:
    return fit_profile(prior, features, patient, estimate_classes(prior, features, patient, classify))


def _shifts(
    prior: Prior, reference: Reference, classify: Callable[[Floats], Floats], expected: float
) -> tuple[float, float]:
    """The shift after is that of each half of the patients under a profile from the other half."""
    features, patient, after = reference.features, reference.patient, []
    count = len(np.unique(patient))
    for half in (patient % 2 == 0, patient % 2 == 1):
        profile = _profile(prior, features[~half], patient[~half], classify)
        after.append(shift_of(prior, features[half] - profile.shift, patient[half]) or 0)
    before = (shift_of(prior, features, patient) or 0) / threshold(expected, count)
    return max(0, before), max(0, float(np.mean(after)) / threshold(expected + 2 * PROFILE_ERROR / count, count))
