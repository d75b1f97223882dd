"""The rows that an adaptor is trained or judged on. Features stay on disk until a batch needs them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from siteblind.aliases import Floats, Integers, Mask
from siteblind_training.cohort import KEPT, ZERO_SHOT_COLUMN
from siteblind_training.features import CHUNK_ROWS


@dataclass(frozen=True)
class Rows:
    """`label`, `site`, `slide` and `patient` are codes, which keep their meaning in every subset."""

    source: Floats
    position: Integers
    label: Integers
    site: Integers
    slide: Integers
    patient: Integers
    kept: Mask
    """False where the zero-shot filter dropped the tile."""
    classes: list[str]
    sites: list[str]

    @classmethod
    def of(cls, cohort: pd.DataFrame, features: Floats) -> Self:
        label, classes = pd.factorize(cohort.label, sort=True)
        site, sites = pd.factorize(cohort.site, sort=True)
        slide, patient = pd.factorize(cohort.slide)[0], pd.factorize(cohort.patient)[0]
        kept = (
            np.asarray(cohort[ZERO_SHOT_COLUMN] == KEPT) if ZERO_SHOT_COLUMN in cohort else np.ones(len(cohort), bool)
        )
        return cls(features, np.arange(len(cohort)), label, site, slide, patient, kept, list(classes), list(sites))

    def __len__(self) -> int:
        return len(self.position)

    @property
    def width(self) -> int:
        return int(self.source.shape[1])

    @property
    def bag(self) -> Integers:
        """Codes from 0 for each slide's tiles of one class."""
        return np.unique(self.slide * len(self.classes) + self.label, return_inverse=True)[1]

    @property
    def has_tile_labels(self) -> bool:
        """Whether labels vary within a slide."""
        return bool(self.bag.max() + 1 > len(np.unique(self.slide)))

    @property
    def patients(self) -> int:
        return len(np.unique(self.patient))

    def patient_counts(self) -> Integers:
        """Sites by classes."""
        people = pd.DataFrame({"patient": self.patient, "site": self.site, "label": self.label}).drop_duplicates()
        counts = np.zeros((len(self.sites), len(self.classes)), np.int64)
        np.add.at(counts, (people.site, people.label), 1)
        return counts

    def thinned(self, limit: int, seed: int) -> Self:
        """At most `limit` rows, in their order. Large bags lose rows first."""
        if len(self) <= limit:
            return self
        shuffled = np.random.default_rng(seed).permutation(len(self))
        rank = pd.Series(shuffled).groupby(self.bag[shuffled]).cumcount().to_numpy()
        return self.subset(np.sort(shuffled[rank.argsort(kind="stable")[:limit]]))

    def folds(self, count: int, seed: int) -> list[Mask]:
        """Masks that never split a patient. Patients are dealt in turn, so each fold has every class and site."""
        _, first, patient = np.unique(self.patient, return_index=True, return_inverse=True)
        order = np.lexsort((np.random.default_rng(seed).random(len(first)), self.site[first], self.label[first]))
        fold = order.argsort()[patient] % count
        return [fold == index for index in range(min(count, len(first)))]

    def subset(self, index: Integers | Mask) -> Self:
        return replace(
            self,
            position=self.position[index],
            label=self.label[index],
            site=self.site[index],
            slide=self.slide[index],
            patient=self.patient[index],
            kept=self.kept[index],
        )

    def filtered(self) -> Self:
        """What training may use. The filter reads the label, so nothing may be judged on these alone."""
        return self.subset(self.kept)

    def features(self, index: Integers | slice = slice(None)) -> Tensor:
        return torch.from_numpy(np.asarray(self.source[self.position[index]], np.float32))

    def chunks(self) -> Iterator[Tensor]:
        return (self.features(slice(start, start + CHUNK_ROWS)) for start in range(0, len(self), CHUNK_ROWS))
