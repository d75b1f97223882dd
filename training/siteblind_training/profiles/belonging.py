"""Refuses features that are not of the kind that a model was trained on."""

from collections.abc import Callable, Iterable

import numpy as np

from siteblind.errors import CohortError
from siteblind.triton import contract
from siteblind.types import Floats
from siteblind_training.cohort.features import Features, require_fit
from siteblind_training.cohort.kinds import FeatureKind, samples_by_site
from siteblind_training.model_folder import Model
from siteblind_training.profiles.graph import GraphOutput
from siteblind_training.profiles.prior import Prior, power

COMMON_MEAN = 0.25, 10
"""A mean is common if its square is these multiples of the whole variance, and of that between hospitals."""
FARTHEST = 2.0


def require_belonging(model: Model, features: Features) -> None:
    require_fit(model.card, features.values.shape[1], features.card, features.made_by)
    if not (features.card and model.card.encoder):  # Otherwise the hashes of the weights have settled it.
        require_kind(model, samples_by_site(features.cohort.site, features.values))


def require_kind(model: Model, samples: Iterable[tuple[str, Floats]]) -> None:
    """`samples` has some rows of each site. Values that are not finite get a message of their own elsewhere."""
    differs = (
        _kind_of(Prior.parse(model.prior), model.card.training.patients).difference
        if model.prior
        else _by_distance(model)
    )
    for site, sample in samples:
        if np.isfinite(sample).all() and (how := differs(sample)):
            raise CohortError(
                f"The features{f' of {site}' if site else ''} seem to be from another extractor or normalisation than "
                f"those of {model.card.name}, as {how}; extract them as the model's own were."
            )


def _kind_of(prior: Prior, patients: int) -> FeatureKind:
    covariance = prior.between_sites + prior.between_patients + prior.within_patients
    factor, of_sites = (power(each, 0.5) @ prior.restoration for each in (covariance, prior.between_sites))
    least = np.multiply(COMMON_MEAN, (np.square(factor).sum(), np.square(of_sites).sum())).max()
    return FeatureKind(prior.centre, factor, patients, bool(prior.centre @ prior.centre > least))


def _by_distance(model: Model) -> Callable[[Floats], str | None]:
    """A model without a prior has only its distance. Less that of the mean, a hospital's shift does not count in it."""
    distance, limit = GraphOutput(model.graph, contract.DISTANCE), FARTHEST * model.card.familiarity.threshold

    def differs(sample: Floats) -> str | None:
        spread = np.square(distance(sample)).mean() - np.square(distance(sample.mean(axis=0, keepdims=True))).item()
        return "they vary in unrelated directions" if spread > limit**2 else None

    return differs
