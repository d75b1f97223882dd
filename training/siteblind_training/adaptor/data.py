"""The rows that an adaptor is trained or judged on. Features stay on disk until a batch needs them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from siteblind.aliases import Floats, Integers, Mask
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
    classes: list[str]
    sites: list[str]

    @classmethod
    def of(cls, cohort: pd.DataFrame, features: Floats) -> Self:
        label, classes = pd.factorize(cohort.label, sort=True)
        site, sites = pd.factorize(cohort.site, sort=True)
        slide, patient = pd.factorize(cohort.slide)[0], pd.factorize(cohort.patient)[0]
        return cls(features, np.arange(len(cohort)), label, site, slide, patient, list(classes), list(sites))

    def __len__(self) -> int:
        return len(self.position)

    @property
    def width(self) -> int:
        return int(self.source.shape[1])

    def subset(self, index: Integers | Mask) -> Self:
        return replace(
            self,
            position=self.position[index],
            label=self.label[index],
            site=self.site[index],
            slide=self.slide[index],
            patient=self.patient[index],
        )

    def features(self, index: Integers | slice = slice(None)) -> Tensor:
        return torch.from_numpy(np.asarray(self.source[self.position[index]], np.float32))

    def chunks(self) -> Iterator[Tensor]:
        return (self.features(slice(start, start + CHUNK_ROWS)) for start in range(0, len(self), CHUNK_ROWS))
