"""Estimates one hospital's profile from its own tiles."""

from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from siteblind.model.shift import common_share
from siteblind.types import Floats, Integers
from siteblind_training.profiles.prior import FEW_PATIENTS, RIDGE, SPREAD_PATIENTS, Prior, group_means, power

MIX_ROUNDS, EM_ROUNDS = 4, 50
UNKNOWN_MIX = 100.0


@dataclass(frozen=True)
class Profile:
    """A tile's embedding is (reduced(features - `shift`) @ axes) @ `matrix` + `offset`, at unit length."""

    shift: Floats
    matrix: Floats
    offset: Floats


def stacked(profiles: list[Profile]) -> dict[str, Floats]:
    """Return a table of each part of the profiles, under its name in the graph."""
    return {
        f"profile_{part.name}": np.stack([getattr(each, part.name) for each in profiles]) for part in fields(Profile)
    }


def general_profile(prior: Prior) -> Profile:
    """Return the profile of an unnamed hospital, which takes nothing off and adds nothing to the embedding."""
    width = prior.axes.shape[1]
    return Profile(np.zeros_like(prior.centre), np.zeros((width, width)), np.zeros(width))


def fit_profile(prior: Prior, features: Floats, patient: Integers, classes: Floats) -> Profile:
    """Match the hospital's mean and covariance to those that the training data would have with its mix of classes."""
    mix, count = group_means(classes, patient).mean(axis=0), len(np.unique(patient))
    shift = _shift(prior, group_means(features, patient), mix)
    embedded, tile_mix = prior.reduced(features - shift) @ prior.axes, classes.mean(axis=0)
    centre, expected = embedded.mean(axis=0), tile_mix @ prior.class_means @ prior.axes
    wanted = np.tensordot(tile_mix, prior.class_moments, 1) - np.outer(expected, expected)
    wanted = power(wanted, 1) + RIDGE * np.trace(wanted) / len(wanted) * np.eye(len(wanted))
    trust, root = count / (count + SPREAD_PATIENTS), power(wanted, 0.5)
    own = trust * (embedded - centre).T @ (embedded - centre) / len(embedded) + (1 - trust) * wanted
    matrix = root @ power(root @ own @ root, -0.5) @ root  # Of all maps between the two, this moves tiles least.
    return Profile(shift, matrix * prior.emphasis, (centre - centre @ matrix) * prior.emphasis)


def estimate_classes(prior: Prior, features: Floats, patient: Integers, classify: Callable[[Floats], Floats]) -> Floats:
    """Return each unlabelled row's class shares, so that a hospital of one disease does not have that taken off.

    The mix and the shift are found in turns. At first nothing is taken off in the directions that tell classes apart.
    """
    means, classes = group_means(features, patient), np.tile(prior.class_shares, (len(features), 1))
    doubt = UNKNOWN_MIX * (prior.class_means.T * prior.class_shares) @ prior.class_means
    for turn in range(MIX_ROUNDS if len(prior.class_shares) > 1 else 0):
        shift = _shift(prior, means, group_means(classes, patient).mean(axis=0), 0 if turn else doubt)
        classes = _under_own_mix(classify(features - shift), prior.class_shares)
    return classes


def shift_of(prior: Prior, features: Floats, slide: Integers) -> float | None:
    """Return the figure by which a shift is noticed, for features that have had any profile taken off."""
    return common_share(prior.reduced(group_means(features, pd.factorize(slide)[0])) @ prior.whitening)


def _shift(prior: Prior, means: Floats, mix: Floats, doubt: Floats | float = 0) -> Floats:
    mean, count = means.mean(axis=0), len(means)
    effect = prior.site_effect(prior.reduced(mean) - mix @ prior.class_means, count, doubt)
    # What the reduction leaves out reaches no embedding, but would keep the hospital's slides unfamiliar.
    left_out = mean - prior.centre - prior.reduced(mean) @ prior.restoration
    return np.asarray(effect @ prior.restoration + count / (count + FEW_PATIENTS) * left_out)


def _under_own_mix(probabilities: Floats, shares: Floats) -> Floats:
    """Correct probabilities that assume the training data's `shares` (Saerens, Latinne and Decaestecker, 2002)."""
    corrected = probabilities = probabilities.astype(np.float64).clip(1e-9)
    for _ in range(EM_ROUNDS):
        corrected = probabilities * corrected.mean(axis=0) / shares.clip(1e-9)
        corrected /= corrected.sum(axis=1, keepdims=True)
    return corrected
