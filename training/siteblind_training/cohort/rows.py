"""The rows that an adaptor is trained or judged on. Features stay on disk until a batch needs them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from siteblind.types import Floats, Integers, Mask
from siteblind_training.cohort.columns import KEPT, ZERO_SHOT_COLUMN
from siteblind_training.cohort.features import CHUNK_ROWS


@dataclass(frozen=True)
class Rows:
    """`label`, `site`, `slide` and `patient` are codes, which keep their meaning in every subset.

    A missing label is -1.
    """

    source: Floats
    position: Integers
    label: Integers
    site: Integers
    slide: Integers
    patient: Integers
    kept: Mask
    """This is False where the zero-shot filter dropped the tile."""
    classes: list[str]
    sites: list[str]

    @classmethod
    def of(cls, cohort: pd.DataFrame, features: Floats) -> Self:
        label, classes = pd.factorize(cohort.label.mask(cohort.label == ""), sort=True)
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
        """Number each slide's tiles of one class as a bag, counting from 0."""
        return np.asarray(np.unique(self.slide * (len(self.classes) + 1) + self.label, return_inverse=True)[1])

    @property
    def has_tile_labels(self) -> bool:
        """Tell whether labels vary within a slide."""
        rows = self.labelled()
        return len(np.unique(rows.bag)) > len(np.unique(rows.slide))

    @property
    def patients(self) -> int:
        return len(np.unique(self.patient))

    def by_slide(self) -> list[Integers]:
        """Return the indices of each slide's rows, with the slides in order of code."""
        return list(pd.Series(self.slide).groupby(self.slide).indices.values())

    def patient_counts(self) -> Integers:
        """Count the patients, with a row for each site and a column for each class."""
        people = pd.DataFrame({"patient": self.patient, "site": self.site, "label": self.label}).drop_duplicates()
        counts = np.zeros((len(self.sites), len(self.classes)), np.int64)
        np.add.at(counts, (people.site, people.label), 1)
        return counts

    def thinned(self, limit: int, seed: int) -> Self:
        """Keep at most `limit` rows, in their order. Large bags lose rows first."""
        if len(self) <= limit:
            return self
        shuffled = np.random.default_rng(seed).permutation(len(self))
        rank = pd.Series(shuffled).groupby(self.bag[shuffled]).cumcount().to_numpy()
        return self.subset(np.sort(shuffled[rank.argsort(kind="stable")[:limit]]))

    def folds(self, count: int, seed: int) -> list[Mask]:
        """Return masks that never split a patient. Dealing them in turn gives each fold every class and site."""
        _, first, patient = np.unique(self.patient, return_index=True, return_inverse=True)
        order = np.lexsort((np.random.default_rng(seed).random(len(first)), self.site[first], self.label[first]))
        fold = order.argsort()[patient] % count
        return [fold == index for index in range(min(count, len(first)))]

    def subset(self, index: Integers | Mask) -> Self:
        columns = {
            name: getattr(self, name)[index] for name in ("position", "label", "site", "slide", "patient", "kept")
        }
        return replace(self, **columns)

    def labelled(self) -> Self:
        return self.subset(self.label >= 0)

    def unlabelled(self) -> Self:
        return replace(self, label=np.full(len(self), -1), classes=[])

    def with_unknown_class(self) -> Self:
        """Make the rows that have no label a class of their own."""
        if (self.label >= 0).all():
            return self
        return replace(self, label=np.where(self.label < 0, len(self.classes), self.label), classes=[*self.classes, ""])

    def class_shares(self) -> Floats:
        """Return a row of class shares for each row. One without a label gets those of its site's labelled rows."""
        if not self.classes:
            return np.ones((len(self), 1))
        known = pd.DataFrame(np.eye(len(self.classes))[self.label]).mask(pd.Series(self.label < 0), axis=0)
        return np.asarray(known.fillna(known.groupby(self.site).transform("mean")).fillna(known.mean()))

    def filtered(self) -> Self:
        """Return the rows that training may use. The filter reads the label, so never judge on these alone."""
        return self.subset(self.kept)

    def features(self, index: Integers | slice = slice(None)) -> Tensor:
        return torch.from_numpy(np.asarray(self.source[self.position[index]], np.float32))

    def chunks(self) -> Iterator[Tensor]:
        return (self.features(slice(start, start + CHUNK_ROWS)) for start in range(0, len(self), CHUNK_ROWS))
