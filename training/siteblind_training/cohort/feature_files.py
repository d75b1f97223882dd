"""Features that TRIDENT, CLAM or STAMP made: a folder with one HDF5 or PyTorch file for each slide."""

import pickle
import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np
import pandas as pd

from siteblind._util.cache import cache_root
from siteblind.errors import CohortError
from siteblind.slides.discovery import PICTURE_SUFFIXES, SLIDE_SUFFIXES, TIFF_SUFFIXES, UNSUPPORTED_SUFFIXES
from siteblind.types import Floats
from siteblind_training.cohort.columns import require_one_per_slide

SUFFIXES, DATASETS = (".h5", ".hdf5", ".pt"), ("features", "feats")
EXTENSIONS = (*SUFFIXES, *SLIDE_SUFFIXES, *TIFF_SUFFIXES, *PICTURE_SUFFIXES, *UNSUPPORTED_SUFFIXES, ".dcm")


@contextmanager
def gathered(folder: Path, table: Path, cohort: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, Floats]]:
    """Yield the cohort with a row for each tile, and all features in one temporary memory-mapped file."""
    require_one_per_slide(cohort, "label", table)
    cohort = cohort.drop_duplicates("slide")
    files = slide_feature_files(folder, table, cohort)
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
            with open_matrix(file) as stored:
                values[end - count : end] = stored[...]
        values.flush()
        tiles, corners = (
            cohort.loc[cohort.index.repeat(counts)],
            np.vstack(list(map(_corners, files.values(), counts, strict=True))),
        )
        yield tiles.assign(x=corners[:, 0], y=corners[:, 1]), values


def slide_feature_files(folder: Path, table: Path, cohort: pd.DataFrame) -> dict[int, Path]:
    """Find each line's file, which is named after its slide, with or without the slide's folder and extension."""
    by_name = defaultdict(list)
    for file in [*folder.iterdir(), *folder.glob("h5_files/*"), *folder.glob("pt_files/*")]:
        if file.suffix.lower() in SUFFIXES:
            by_name[unicodedata.normalize("NFC", file.stem)].append(file)
    lines: dict[Path, int] = {}
    for line, slide in cohort.slide.items():
        path = PurePosixPath(slide.replace("\\", "/"))
        found = by_name.get(path.name) or by_name.get(path.stem if path.suffix.lower() in EXTENSIONS else "", [])
        found = [file for file in found if file.suffix.lower() != ".pt"] or found  # CLAM writes both kinds.
        if len(found) != 1:
            raise CohortError(
                f"{table}, line {line}: {folder} has no single .h5 or .pt file of this slide's name; check it."
            )
        if lines.setdefault(found[0], line) != line:
            raise CohortError(f"{table}, line {line}: this slide has the file of line {lines[found[0]]}; rename one.")
    return {line: file for file, line in lines.items()}


@contextmanager
def open_matrix(file: Path) -> Iterator[Any]:
    """Yield a file's features, unread if the format allows. They may have a batch axis of one before the rows."""
    with ExitStack() as stack:
        try:
            values = (
                _tensor(file)
                if file.suffix.lower() == ".pt"
                else _dataset(stack.enter_context(h5py.File(file, locking=False)))
            )
        except (OSError, RuntimeError, pickle.UnpicklingError, EOFError, AttributeError, TypeError) as error:
            raise CohortError(f"{file} is damaged, or holds more than numbers; extract its features again.") from error
        is_matrix = values.ndim == 2 or (values.ndim == 3 and len(values) == 1)
        if values.size and not (is_matrix and values.dtype.kind == "f"):
            raise CohortError(f"{file} holds no matrix of tile features; give patch features, not slide features.")
        yield values


def _dataset(stored: h5py.File) -> h5py.Dataset:
    if (name := next((name for name in DATASETS if name in stored), None)) is None:
        raise CohortError(
            f"{stored.filename} has no `features` or `feats`, only {', '.join(stored)[:200] or 'attributes'}; "
            "give the folder of features, not of patches."
        )
    return stored[name]


def _corners(file: Path, count: int) -> Floats:
    """Return the tiles' (x, y), which are NaN if the file does not state them."""
    if file.suffix.lower() != ".pt":
        with h5py.File(file, locking=False) as stored:
            if "coords" in stored and stored["coords"].size == 2 * count:
                return np.asarray(stored["coords"], float).reshape(count, 2)
    return np.full((count, 2), np.nan)


def _tensor(file: Path) -> Floats:
    import torch

    tensor = torch.load(file, "cpu", weights_only=True).detach()  # This refuses a file that would run code.
    return np.asarray((tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy())


def _shape(file: Path) -> tuple[int, int]:
    with open_matrix(file) as values:
        return values.shape[-2] if values.size else 0, values.shape[-1]
