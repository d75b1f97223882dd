"""The estimator keeps scikit-learn's contract."""

import os

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from siteblind_training import SiteBlind
from tests.support.cohorts import feature_cohort

COHORT, FEATURES = feature_cohort(patients=6, tiles=1)
FRAME, IDS = pd.DataFrame(FEATURES).add_prefix("f"), {"site": COHORT.site, "patient": COHORT.patient}


@pytest.fixture(scope="module")
def pipeline():
    with sklearn.config_context(enable_metadata_routing=True):
        return make_pipeline(SiteBlind(steps=2), LogisticRegression()).fit(FRAME, COHORT.label, **IDS)


@pytest.mark.filterwarnings("ignore:Without `site`", "ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator():
    """All of its checks take some minutes, so `make endurance` runs those beyond the interface."""
    check_estimator(SiteBlind(steps=2), legacy=bool(os.environ.get("ALL_ESTIMATOR_CHECKS")))


def test_a_pipeline_takes_one_path_or_asks_for_the_site(pipeline):
    expected = pipeline[1].predict_proba(pipeline[0].transform(FRAME, site=COHORT.site))
    with sklearn.config_context(enable_metadata_routing=True):
        assert np.array_equal(pipeline.predict_proba(FRAME, site=COHORT.site), expected)
    with pytest.raises(ValueError, match="give `site` here"):
        pipeline.predict_proba(FRAME)


def test_columns_in_another_order_are_refused(pipeline):
    assert list(pipeline[0].feature_names_in_) == list(FRAME.columns)
    with pytest.raises(ValueError, match="same order"):
        pipeline[0].predict_proba(FRAME.sort_index(axis="columns"))


def test_score_uses_the_site(pipeline):
    model = pipeline[0]
    assert model.score(FRAME, model.predict(FRAME, site=COHORT.site), site=COHORT.site) == 1
    with pytest.raises(ValueError, match="no profile of Nowhere"):
        model.score(FRAME, COHORT.label, site="Nowhere")


def test_a_data_frame_is_cross_validated_with_its_ids_routed():
    folds = list(GroupKFold(3, shuffle=True, random_state=0).split(FRAME, groups=COHORT.patient))[:1]
    with sklearn.config_context(enable_metadata_routing=True):
        options = {"cv": folds, "scoring": "roc_auc", "params": IDS, "error_score": "raise"}
        assert cross_val_score(SiteBlind(steps=2), FRAME, COHORT.label, **options).item() > 0.8
