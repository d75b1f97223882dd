"""Recognises the patients that a model was trained on, from digests that do not show who they are."""

import hashlib
import io

import numpy as np
import pandas as pd

from siteblind.model.names import name_key, plain_name, whole_number
from siteblind.types import Floats, Mask

LONGEST_PADDING = 12


def fingerprints(cohort: pd.DataFrame, features: Floats, graph: bytes) -> bytes:
    """Return a NumPy file with a salt, then a digest of each patient's id, slide's id and slide's features."""
    salt = str(_digest(graph, ""))
    names = [_of_name(kind, name_key(name), salt) for kind in ("patient", "slide") for name in cohort[kind].unique()]
    digests = np.unique(np.r_[np.array(names, "u8"), _of_features(cohort, features, salt)])
    np.save(content := io.BytesIO(), np.insert(digests, 0, int(salt)))
    return content.getvalue()


def were_trained_on(stored: bytes, cohort: pd.DataFrame, features: Floats | None) -> Mask:
    """Mark the rows of known patients. A table without patients has slides in their place, so those count too."""
    known = np.load(io.BytesIO(stored))
    salt = str(known[0])
    digests = set(known[1:].tolist())
    is_known = (
        np.zeros(len(cohort), bool) if features is None else np.isin(_of_features(cohort, features, salt), known[1:])
    )
    for column, kind in (("patient", "patient"), ("patient", "slide"), ("slide", "patient")):
        names = cohort[column].unique()
        found = [name for name in names if any(_of_name(kind, each, salt) in digests for each in _spellings(name))]
        is_known |= cohort[column].isin(found).to_numpy()
    return np.asarray(cohort.patient.isin(cohort.patient[is_known]))


def _spellings(name: str) -> set[str]:
    """List the forms in which a model may hold an id. Those of format 2 hold a number as its table spelled it."""
    if (number := whole_number(plain := plain_name(name))) is None:
        return {plain}
    return {plain, f"{number}.0", *(number.zfill(width) for width in range(LONGEST_PADDING + 1))}


def _of_name(kind: str, name: str, salt: str) -> int:
    return _digest(f"{kind} {name}".encode(), salt)


def _of_features(cohort: pd.DataFrame, features: Floats, salt: str) -> Floats:
    """A slide under another name still has the same largest value in each column."""
    digests = np.empty(len(cohort), "u8")
    for rows in cohort.groupby("slide", sort=False).indices.values():
        digests[rows] = _digest(features[rows].max(axis=0).astype(np.float32).tobytes(), salt)
    return np.asarray(digests)


def _digest(content: bytes, salt: str) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8, key=salt.encode()).digest())
