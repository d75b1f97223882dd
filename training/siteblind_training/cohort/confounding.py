"""Refuses cohorts from which no method could learn the disease apart from the hospital."""

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from siteblind.errors import CohortError
from siteblind_training.cohort.arrays import ONE_HOSPITAL
from siteblind_training.cohort.rows import Rows

STRAY_SHARE = 0.1
"""A class with less than this share of the patients expected at a site does not count as seen there."""
MIN_PATIENTS_PER_CLASS = 2
MOST_CLASSES, MOST_SITES = 500, 2000


class ConfoundedCohortError(CohortError):
    """Unlike other errors, this one has a table in its message and so keeps its line breaks."""

    def __str__(self) -> str:
        return str(self.args[0])


def require_separable(rows: Rows) -> None:
    fewest = 1 if rows.sites == [ONE_HOSPITAL] else 2
    if len(rows.classes) == 1 or len(rows.classes) > MOST_CLASSES or not fewest <= len(rows.sites) <= MOST_SITES:
        raise CohortError(
            f"The cohort has {len(rows.classes)} class(es) and {len(rows.sites)} site(s); "
            f"give no labels or 2 to {MOST_CLASSES} classes, and 2 to {MOST_SITES} sites."
        )
    if not rows.classes:
        return
    counts = rows.filtered().labelled().patient_counts()
    if (rare := counts.sum(axis=0) < MIN_PATIENTS_PER_CLASS).any():
        cause = f"Label {rows.classes[rare.argmax()]} has under two patients"
        if rows.kept.all():
            raise CohortError(f"{cause}; add more, or leave it out.")
        raise CohortError(f"{cause} after the zero-shot filter; embed with other prompts, or a lower `confidence=`.")
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    seen = ((counts > 0) & (counts >= STRAY_SHARE * expected)).astype(int)
    # Two classes can be compared if a site has both, or if a chain of such sites links them.
    if connected_components(seen.T @ seen, directed=False)[0] > 1:
        table = pd.DataFrame(counts, index=rows.sites, columns=rows.classes).to_string()
        raise ConfoundedCohortError(
            "Hospital and label cannot be told apart: some labels come only, or nearly only, from hospitals that have "
            f"none of the others. Add slides so that hospitals share labels. Patients by hospital and label:\n{table}"
        )
