"""From tile features to a validated model: python validate_features.py COHORT.csv FEATURES.npy POSITIVE_CLASS OUT.

The table has a row for each row of the matrix, with the columns slide, patient, site and label. The last hospital in
the alphabet plays the new one: it joins from half of its patients, without their labels, and the rest validate.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from siteblind_training import SiteBlind


def main(table: str, matrix: str, positive: str, out: str) -> None:
    cohort, features = pd.read_csv(table), np.load(matrix)
    is_new = cohort.site == cohort.site.max()
    is_reference = is_new & (pd.factorize(cohort.patient)[0] % 2 == 0)
    is_test = is_new & ~is_reference

    def ids(rows: pd.Series) -> dict[str, pd.Series]:
        return {name: cohort[name][rows] for name in ("site", "slide", "patient")}

    model = SiteBlind(positive=positive, sensitivity=0.85).fit(features[~is_new], cohort.label[~is_new], **ids(~is_new))
    model = model.adapt(features[is_reference], **ids(is_reference))
    model.save(Path(out, "model"))

    validation = model.validate(features[is_test], cohort.label[is_test], **ids(is_test))
    validation.save(Path(out, "validation"))
    print("Slide AUC:", validation.report.overall.slides.auc)
    print("Embeddings:", model.transform(features[is_test], site=cohort.site[is_test]).shape)


if __name__ == "__main__":
    main(*sys.argv[1:])
