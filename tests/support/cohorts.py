"""Generated cohorts of features."""

import numpy as np
import pandas as pd

from siteblind_training.adaptor.blind import BlindSettings
from siteblind_training.adaptor.disease import DiseaseSettings
from siteblind_training.adaptor.general import GeneralSettings
from siteblind_training.profiles.graph import GraphOutput

QUICK = BlindSettings(disease=DiseaseSettings(steps=20), general=GeneralSettings(steps=10))


def feature_cohort(sites=3, classes=2, patients=8, tiles=12, width=24, seed=0):
    """Features with a disease signal, a stronger hospital signal, a slide effect and shared morphology."""
    random = np.random.default_rng(seed)
    site_shift, class_shift = 1.5 * random.normal(size=(sites, width)), 0.6 * random.normal(size=(classes, width))
    morphology = random.normal(size=(4, width))
    rows, features = [], []
    for site, label, patient in np.ndindex(sites, classes, patients):
        name = f"p{site}-{label}-{patient}"
        centre = site_shift[site] + class_shift[label] + 0.2 * random.normal(size=width)
        features.append(centre + random.normal(size=(tiles, 4)) @ morphology + 0.3 * random.normal(size=(tiles, width)))
        rows += [(f"{name}.svs", name, f"hospital {site}", f"class {label}")] * tiles
    return pd.DataFrame(rows, columns=["slide", "patient", "site", "label"]), np.vstack(features).astype(np.float32)


def save_cohort(folder, cohort, features):
    """Returns the arguments that name both files."""
    cohort.to_csv(folder / "cohort.csv", index=False)
    np.save(folder / "features.npy", features)
    return [folder / "cohort.csv", "--features", folder / "features.npy"]


def focus_cohort(patients=40, tiles=60, focus=2, seed=0):
    """Slides of two hospitals that are alike but for a few odd tiles, at the start of each slide labelled tumour."""
    cohort, features = feature_cohort(sites=2, classes=1, patients=patients, tiles=tiles, seed=seed)
    number = np.arange(len(cohort))
    is_tumour = number // tiles % 2 == 1
    features[is_tumour & (number % tiles < focus), :6] += 8
    return cohort.assign(label=np.where(is_tumour, "tumour", "benign")), features


def graph_output(model, name):
    return GraphOutput((model / "adaptor.onnx").read_bytes(), name)
