"""Recognises the patients that a model was trained on, from digests that do not show who they are."""

import hashlib
import io

import numpy as np
import pandas as pd

from siteblind.model.card import plain_name
from siteblind.types import Floats, Mask


def fingerprints(cohort: pd.DataFrame, features: Floats, graph: bytes) -> bytes:
    """Return a NumPy file with a salt, then a digest of each patient's id, slide's id and slide's features."""
    salt = str(_digest(graph, ""))
    digests = [_of_names(cohort[kind], kind, salt) for kind in ("patient", "slide")]
    np.save(
        content := io.BytesIO(), np.insert(np.unique([*digests, _of_features(cohort, features, salt)]), 0, int(salt))
    )
    return content.getvalue()


def were_trained_on(stored: bytes, cohort: pd.DataFrame, features: Floats | None) -> Mask:
    """Mark the rows of known patients. A table without patients has slides in their place, so those count too."""
    known = np.load(io.BytesIO(stored))
    salt = str(known[0])
    pairs = (("patient", "patient"), ("patient", "slide"), ("slide", "patient"))
    digests = [_of_names(cohort[column], kind, salt) for column, kind in pairs]
    digests += [] if features is None else [_of_features(cohort, features, salt)]
    is_known = np.isin(digests, known[1:]).any(axis=0)
    return np.asarray(cohort.patient.isin(cohort.patient[is_known]))


def _of_names(names: pd.Series, kind: str, salt: str) -> Floats:
    codes, distinct = pd.factorize(names)
    return np.asarray(
        np.array([_digest(f"{kind} {plain_name(name)}".encode(), salt) for name in distinct], "u8")[codes]
    )


def _of_features(cohort: pd.DataFrame, features: Floats, salt: str) -> Floats:
    """A slide under another name still has the same largest value in each column."""
    digests = np.empty(len(cohort), "u8")
    for rows in cohort.groupby("slide", sort=False).indices.values():
        digests[rows] = _digest(features[rows].max(axis=0).astype(np.float32).tobytes(), salt)
    return np.asarray(digests)


def _digest(content: bytes, salt: str) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8, key=salt.encode()).digest())
