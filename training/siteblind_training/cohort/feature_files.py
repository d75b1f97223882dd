"""Features that TRIDENT, CLAM or STAMP made: a folder with one HDF5 or PyTorch file for each slide."""

import pickle
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from numbers import Real
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np
import pandas as pd

from siteblind._util.cache import cache_scratch
from siteblind.errors import CohortError
from siteblind.model.names import name_key, whole_number
from siteblind.slides.discovery import PICTURE_SUFFIXES, SLIDE_SUFFIXES, TIFF_SUFFIXES, UNSUPPORTED_SUFFIXES
from siteblind.types import Floats
from siteblind_training.cohort.columns import require_one_per_slide

SUFFIXES, DATASETS = (".h5", ".hdf5", ".pt"), ("features", "feats")
EXTENSIONS = (*SUFFIXES, *SLIDE_SUFFIXES, *TIFF_SUFFIXES, *PICTURE_SUFFIXES, *UNSUPPORTED_SUFFIXES, ".dcm")
BY_FORMAT = ("h5_files", "pt_files")
"""CLAM saves each slide in both of these folders."""
NAMING = ("extractor", "encoder")
"""STAMP names the extractor in the first attribute, and TRIDENT in the second."""
MODEL_ID = "siteblind_model_id"
MAKER = (*NAMING, "tile_size_um", "target_magnification", MODEL_ID)


@contextmanager
def gathered(folder: Path, table: Path, cohort: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, Floats, dict[str, str]]]:
    """Yield the cohort with a row for each tile, all features in one temporary memory-mapped file, and their maker."""
    require_one_per_slide(cohort, "label", table)
    cohort = cohort.drop_duplicates("slide")
    files = slide_feature_files(folder, table, cohort)
    made_by = common_maker(files, table)
    shapes = {line: _shape(file) for line, file in files.items()}
    width = max(shapes.values())[1]
    if odd := next((line for line, (rows, columns) in shapes.items() if rows and columns != width), None):
        raise CohortError(f"{table}, line {odd}: its features are not {width} wide like the others'; use one encoder.")
    if empty := next((line for line, (rows, _) in shapes.items() if not rows), None):
        raise CohortError(f"{table}, line {empty}: its file holds no tiles; remove the row.")
    counts = [rows for rows, _ in shapes.values()]
    with cache_scratch() as scratch:
        values = np.lib.format.open_memmap(scratch / "features.npy", "w+", np.float32, (sum(counts), width))
        for file, end, count in zip(files.values(), np.cumsum(counts), counts, strict=True):
            with open_matrix(file) as stored:
                values[end - count : end] = stored[...]
        values.flush()
        tiles, corners = (
            cohort.loc[cohort.index.repeat(counts)],
            np.vstack(list(map(_corners, files.values(), counts, strict=True))),
        )
        yield tiles.assign(x=corners[:, 0], y=corners[:, 1]), values, made_by


def feature_files_in(folder: Path) -> list[Path]:
    found = (file for file in folder.rglob("*", recurse_symlinks=True) if file.suffix.lower() in SUFFIXES)
    return [file for file in found if not any(part.startswith(".") for part in file.relative_to(folder).parts)]


def slide_feature_files(folder: Path, table: Path, cohort: pd.DataFrame) -> dict[int, Path]:
    """Find each line's file, at any depth. It is named after its slide, with or without its folder and extension."""
    by_name, by_key = defaultdict(list), defaultdict(list)
    for file in feature_files_in(folder):
        by_name[unicodedata.normalize("NFC", file.stem)].append(file)
        by_key[whole_number(file.stem)].append(file)
    lines: dict[Path, int] = {}
    for line, slide, site in cohort[["slide", "site"]].itertuples():
        path = PurePosixPath(slide.replace("\\", "/"))
        found = by_name.get(path.name) or by_name.get(path.stem if path.suffix.lower() in EXTENSIONS else "")
        found = _likeliest(found or by_key.get(whole_number(slide) or "", []), folder, [path.parent.name, site])
        if len(found) != 1:
            raise CohortError(
                f"{table}, line {line}: {folder} has no single .h5 or .pt file of this slide's name; check it."
            )
        if lines.setdefault(found[0], line) != line:
            raise CohortError(f"{table}, line {line}: this slide has the file of line {lines[found[0]]}; rename one.")
    return {line: file for file, line in lines.items()}


def _likeliest(files: list[Path], folder: Path, owners: Iterable[str]) -> list[Path]:
    """Of files with one name, keep those in the slide's or its site's folder. More than one is left if in doubt."""
    keys = set(map(name_key, owners))
    places = {file: [name for name in file.relative_to(folder).parts[:-1] if name not in BY_FORMAT] for file in files}
    matches = {file: len(keys.intersection(map(name_key, place))) for file, place in places.items()}
    owned = [file for file in files if matches[file] == max(matches.values())]

    def is_copy_of(file: Path, other: Path) -> bool:
        """Copies in other formats lie in a subfolder, or beside the HDF5 file."""
        if places[file] == places[other]:
            return file.suffix.lower() == ".pt" != other.suffix.lower()
        return places[file][: len(places[other])] == places[other]

    return [file for file in owned if not any(is_copy_of(file, other) for other in owned)]


def common_maker(files: dict[int, Path], table: Path) -> dict[str, str]:
    """Return what the files say of their extractor and tiling, and refuse a folder in which they disagree."""
    known: dict[str, str] = {}
    for line, file in files.items():
        if difference := first_difference(own := stated_maker(file), known):
            raise CohortError(
                f"{table}, line {line}: its features are not made as those above: {difference}; use one kind."
            )
        known |= own
    return known


def stated_maker(file: Path) -> dict[str, str]:
    if file.suffix.lower() == ".pt":
        return {}
    with open_matrix(file) as values:
        attributes = {**values.file.attrs, **values.attrs}
    return {name: _plain_value(attributes[name]) for name in MAKER if name in attributes}


def first_difference(stated: dict[str, str], other: dict[str, str]) -> str | None:
    names = (name for name, value in stated.items() if other.get(name, value) != value)
    return next((f"the {name} is {stated[name]}, not {other[name]}" for name in names), None)


def _plain_value(value: Any) -> str:
    """STAMP once added the hash of its own code to an extractor's name."""
    if isinstance(value, Real):
        return f"{value:.4g}"
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return re.sub(r"-[0-9a-f]{6,}$", "", text.strip().lower())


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
