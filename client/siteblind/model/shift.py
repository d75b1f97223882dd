"""Notices a hospital whose slides all differ from the training data in the same way, though none is odd by itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from siteblind.model.card import ModelCard
from siteblind.types import Floats

FEWEST_SLIDES, RECENT_SLIDES = 15, 100
PROFILE_ERROR = 1.5
"""A profile leaves more than a plain mean would, as it spares what may be case mix."""
LEAST_MARGIN, MARGIN_SLIDES = 0.02, 0.5
"""Chance moves the common share by up to this much, or by this over the number of slides if that is more."""


class Signature(NamedTuple):
    """How one slide differs from the training data. For a new patient of a training hospital its length is about 1."""

    values: Floats
    baseline: float
    """This is the common share that is expected without any shift."""


@dataclass(frozen=True)
class Shift:
    site: str | None
    slides: int
    ratio: float
    """This is the common share as a multiple of its threshold, or 0 if the slides are too few to tell."""

    @classmethod
    def of(cls, site: str | None, signatures: Sequence[Signature]) -> Shift:
        if (count := len(signatures)) < FEWEST_SLIDES:
            return cls(site, count, 0)
        share = common_share(np.array([each.values for each in signatures])) or 0
        return cls(site, count, max(0, share) / threshold(signatures[0].baseline, count))

    @property
    def is_noticed(self) -> bool:
        return self.ratio > 1

    @property
    def advice(self) -> str:
        return (
            f"The last {self.slides} slides {f'of {self.site}' if self.site else 'without a site'} are shifted: "
            f"they all differ from the training data in the same way ({self.ratio:.1f} times the threshold), so their "
            "scores may be off. Name their hospital if the model has its profile, or make one with `siteblind adapt`."
        )


def baseline(card: ModelCard, profile: int) -> float:
    """A mean of n patients is itself off by a share of 1/n, and both the model and the profile rest on one."""
    return 1 / card.training.patients + (PROFILE_ERROR / card.profiles[profile - 1].patients if profile else 0)


def threshold(expected: float, slides: int) -> float:
    return expected + max(LEAST_MARGIN, MARGIN_SLIDES / slides)


def common_share(signatures: Floats) -> float | None:
    """Return the mean product of two slides' signatures: 0 if each differs in its own way, and 1 if all alike.

    No signature counts as longer than 1, so that a few odd slides do not speak for a hospital.
    """
    if (count := len(signatures)) < 2:
        return None
    clipped = signatures / np.linalg.norm(signatures, axis=1, keepdims=True).clip(1)
    return float((np.square(clipped.sum(axis=0)).sum() - np.square(clipped).sum()) / (count * (count - 1)))
