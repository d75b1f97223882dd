import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from siteblind.errors import CohortError
from siteblind_training.cohort.confounding import require_separable
from siteblind_training.cohort.rows import Rows
from tests.support.cohorts import feature_cohort


def rows_with(counts):
    people = [(f"site {s}", f"class {c}") for (s, c), count in np.ndenumerate(counts) for _ in range(count)]
    cohort = pd.DataFrame(people, columns=["site", "label"]).assign(slide=range(len(people)))
    return Rows.of(cohort.assign(patient=cohort.slide), np.zeros((len(people), 1)))


@pytest.mark.parametrize("counts", [[[9, 0], [0, 9]], [[99, 1], [1, 99]], [[5, 5, 0], [5, 5, 0], [0, 0, 9]]])
def test_a_confounded_cohort_is_refused_with_its_table(counts):
    with pytest.raises(CohortError, match=r"cannot be told apart(.|\n)*class 0 +class 1.*\nsite 0 +\d+ +\d+"):
        require_separable(rows_with(counts))


@pytest.mark.parametrize("counts", [[[90, 10], [10, 90]], [[9, 9, 0], [0, 9, 9]], [[50, 2], [50, 0], [0, 1]]])
def test_an_uneven_cohort_is_accepted(counts):
    assert require_separable(rows_with(counts)) is None


@given(patients=st.integers(1, 5), count=st.integers(2, 5), limit=st.integers(1, 200), seed=st.integers(0, 9))
def test_folds_part_the_patients_and_thinning_spares_slides(patients, count, limit, seed):
    rows = Rows.of(*feature_cohort(patients=patients, tiles=4, width=1))
    folds = rows.folds(count, seed)
    assert (np.sum(folds, axis=0) == 1).all()
    assert sum(rows.subset(fold).patients for fold in folds) == rows.patients
    thinned = rows.thinned(limit, seed)
    assert (len(thinned), thinned.patients) == (min(limit, len(rows)), min(limit, rows.patients))
