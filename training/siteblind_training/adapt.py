"""Lets hospitals join a model, from their own unlabelled slides."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from siteblind._util.files import write_files
from siteblind.errors import CohortError, ModelError
from siteblind.model.card import ProfileCard
from siteblind.model.shift import PROFILE_ERROR, baseline, threshold
from siteblind.results.hdf5 import read_reference
from siteblind.scoring.runner import RunnerSettings
from siteblind.triton import contract
from siteblind.types import Floats, Integers, Progress
from siteblind_training.cohort.columns import read_cohort
from siteblind_training.cohort.features import open_features, require_fit
from siteblind_training.embedding.embed import EmbedSettings, embed_cohort
from siteblind_training.model_folder import CARD_FILE, read_card, read_prior, write_model
from siteblind_training.profiles.graph import GraphOutput, with_profiles
from siteblind_training.profiles.picture import shift_picture
from siteblind_training.profiles.prior import Prior
from siteblind_training.profiles.profile import Profile, estimate_classes, fit_profile, shift_of

FEWEST_PATIENTS, MOST_SLIDES, MOST_ROWS = 8, 200, 20_000
TILES_PER_SLIDE = 200
PICTURE_FILE = "adapt.png"


@dataclass(frozen=True)
class Reference:
    """One hospital's features, with a code for each row's patient."""

    site: str
    features: Floats
    patient: Integers


class Adaptation:
    """Makes a new version of the model in `folder`, in which the other hospitals' results are unchanged."""

    def __init__(self, folder: Path, out: Path) -> None:
        self._folder, self._out, self._card = folder, out, read_card(folder)
        self._stored_prior = read_prior(folder, self._card)
        is_another_model = (out / CARD_FILE).exists() and read_card(out).prior_sha256 != self._card.prior_sha256
        if is_another_model or out.resolve() == folder.resolve():
            raise ModelError("A model never changes, so that its results can be traced; choose another `out=`.")

    def from_features(self, table: Path, features: Path) -> dict[str, tuple[float, float]]:
        """Write the model, and return each hospital's shift before and after, as a multiple of its threshold."""
        with open_features(table, features, for_training=False) as opened:
            require_fit(self._card, opened.values.shape[1], opened.card)
            _require_enough(opened.cohort, table)
            return self._write(_references(opened.cohort, opened.values))

    def from_slides(self, table: Path, runner: RunnerSettings, progress: Progress) -> dict[str, tuple[float, float]]:
        _require_enough(read_cohort(table, ["path"], for_training=False), table)
        with tempfile.TemporaryDirectory() as folder:
            settings = EmbedSettings(sample=TILES_PER_SLIDE, tiling=self._card.tiling)
            if faults := embed_cohort(table, Path(folder), runner, settings, progress=progress)[2]:
                raise CohortError("{}, line {}: {}".format(table, *min(faults.items())))
            return self.from_features(Path(folder, "cohort.csv"), Path(folder))

    def from_gateway(self, results: Path, site: str) -> dict[str, tuple[float, float]]:
        """Use the samples that the gateway kept of the site's latest slides."""
        if not results.is_dir():
            raise CohortError(
                f"{results.parent} is no gateway's folder; give the one that the gateway has as `state=`."
            )
        slides: dict[str, Floats] = {}
        for file in sorted(results.glob("*.h5"), key=lambda file: -file.stat().st_mtime):
            if len(slides) < MOST_SLIDES and (found := read_reference(file, site, self._card)) is not None:
                slides.setdefault(file.stem.rpartition("-")[0], found)
        if len(slides) < FEWEST_PATIENTS:
            raise CohortError(
                f"The gateway has kept {len(slides)} slides of {site} with this model's encoder and tiling, and a "
                f"profile needs {FEWEST_PATIENTS}; check the site's name in `siteblind jobs`, or wait for more."
            )
        patient = np.repeat(np.arange(len(slides)), [len(each) for each in slides.values()])
        return self._write([Reference(site, np.concatenate(list(slides.values())), patient)])

    def _write(self, references: Iterable[Reference]) -> dict[str, tuple[float, float]]:
        prior, card, profiles, shifts = Prior.parse(self._stored_prior), self._card, {}, {}
        classify = GraphOutput(self._folder, contract.PROBABILITIES) if card.classes else np.ones_like
        for reference in references:
            number = card.find_profile(reference.site) or len(card.profiles) + 1
            profiles[number] = _profile(prior, reference.features, reference.patient, classify)
            shifts[reference.site] = _shifts(prior, reference, classify, baseline(card, 0))
            own = ProfileCard(name=reference.site, patients=len(np.unique(reference.patient)), adapted=True)
            card = card.model_copy(update={"profiles": [*card.profiles[: number - 1], own, *card.profiles[number:]]})
        graph = with_profiles(self._folder, profiles)
        card = card.model_copy(update={"adaptor_sha256": hashlib.sha256(graph).hexdigest()})
        write_model(self._out, graph, card, self._stored_prior)
        write_files(self._out, {PICTURE_FILE: shift_picture(shifts)})
        return shifts


def _require_enough(cohort: pd.DataFrame, table: Path) -> None:
    if (unnamed := cohort.site == "").any():
        raise CohortError(
            f"{table}, line {unnamed.idxmax()}: no site; name the hospital that joins in a column `site`."
        )
    if (patients := cohort.groupby("site").patient.nunique()).min() < FEWEST_PATIENTS:
        raise CohortError(
            f"{patients.idxmin()} has slides of {patients.min()} patients, too few to tell the hospital from them; "
            f"give at least {FEWEST_PATIENTS}, and better 20."
        )


def _references(cohort: pd.DataFrame, values: Floats) -> Iterator[Reference]:
    for site, rows in cohort.groupby("site").indices.items():
        rows = rows[:: -(-len(rows) // MOST_ROWS)]
        yield Reference(site, np.asarray(values[rows], np.float32), pd.factorize(cohort.patient.iloc[rows])[0])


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
