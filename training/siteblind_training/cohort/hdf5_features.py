"""Features that TRIDENT or CLAM made: a folder with one HDF5 file for each slide."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import h5py
import numpy as np
import pandas as pd

from siteblind._util.files import cache_root
from siteblind.errors import CohortError
from siteblind.types import Floats
from siteblind_training.cohort.columns import require_one_per_slide

SUFFIXES = (".h5", ".hdf5")


@contextmanager
def gathered(folder: Path, table: Path, cohort: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, Floats]]:
    """Yield the cohort with a row for each tile, and all features in one temporary memory-mapped file."""
    require_one_per_slide(cohort, "label", table)
    cohort = cohort.drop_duplicates("slide")
    files = _files(folder, table, cohort)
    shapes = {line: _shape(file) for line, file in files.items()}
    width = max(shapes.values())[1]
    if odd := next((line for line, (rows, columns) in shapes.items() if rows and columns != width), None):
        raise CohortError(f"{table}, line {odd}: its features are not {width} wide like the others'; use one encoder.")
    if empty := next((line for line, (rows, _) in shapes.items() if not rows), None):
        raise CohortError(f"{table}, line {empty}: its file holds no tiles; remove the row.")
    counts = [rows for rows, _ in shapes.values()]
    cache_root().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="features-", dir=cache_root()) as scratch:
        values = np.lib.format.open_memmap(Path(scratch, "features.npy"), "w+", np.float32, (sum(counts), width))
        for file, end, count in zip(files.values(), np.cumsum(counts), counts, strict=True):
            with h5py.File(file, locking=False) as stored:
                values[end - count : end] = stored["features"]
        values.flush()
        yield cohort.loc[cohort.index.repeat(counts)], values


def _files(folder: Path, table: Path, cohort: pd.DataFrame) -> dict[int, Path]:
    """A file is named after its slide, with or without the slide's folder and extension."""
    by_name = defaultdict(list)
    for file in [*folder.iterdir(), *folder.glob("h5_files/*")]:
        if file.suffix.lower() in SUFFIXES:
            by_name[file.stem].append(file)
    lines: dict[Path, int] = {}
    for line, slide in cohort.slide.items():
        path = PurePosixPath(slide.replace("\\", "/"))
        found = by_name.get(path.name) or by_name.get(path.stem, [])
        if len(found) != 1:
            raise CohortError(f"{table}, line {line}: {folder} has no single .h5 file of this slide's name; check it.")
        if lines.setdefault(found[0], line) != line:
            raise CohortError(f"{table}, line {line}: this slide has the file of line {lines[found[0]]}; rename one.")
    return {line: file for file, line in lines.items()}


def _shape(file: Path) -> tuple[int, int]:
    try:
        with h5py.File(file, locking=False) as stored:
            features = stored["features"]
            if len(features) and (features.ndim != 2 or features.dtype.kind != "f"):
                raise CohortError(f"{file} holds no matrix of tile features; give patch features, not slide features.")
            return len(features), features.shape[-1]
    except (OSError, KeyError, AttributeError, TypeError) as error:
        raise CohortError(
            f"{file} is damaged or has no `features`; give the folder of features, not of patches."
        ) from error
