"""Debiases features that the user already has: a matrix to a matrix, or a folder to a folder."""

import io
import logging
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from siteblind._util.files import atomic_files, short_digest, sweep_parts, sync
from siteblind._util.tables import original_text
from siteblind.errors import CohortError, ModelError
from siteblind.slides.identity import slide_stamp
from siteblind.triton import contract
from siteblind.types import Floats, Integers, Progress, ignore_progress
from siteblind_training.cohort.columns import KNOWN_COLUMNS, ROW_COLUMN, is_placeholder, plain_column, read_cohort
from siteblind_training.cohort.feature_files import open_matrix, slide_feature_files
from siteblind_training.cohort.features import (
    feature_rows,
    matrix_file,
    open_matrix_file,
    read_feature_card,
    require_fit,
)
from siteblind_training.cohort.table import open_table
from siteblind_training.model_folder import Model
from siteblind_training.profiles.graph import GraphOutput

CHUNK_ROWS = 4096
JOURNAL_FILE = ".debiased"
"""Each line names a file that was written and what it was made from, so that a rerun can pass over it."""

log = logging.getLogger(__name__)


def debias_features(table: Path, features: Path, model: Path, out: Path, progress: Progress = ignore_progress) -> None:
    """Write the embeddings of a cohort's features to `out`. A run that was stopped goes on where it was."""
    matrix = matrix_file(features)
    if out.resolve() in (features.resolve(), (matrix or features).resolve(), table.resolve()):
        raise CohortError(f"Writing to {out} would replace the input; choose another `out=`.")
    if matrix and out.suffix.lower() != ".npy":
        raise CohortError("A matrix gives a matrix; choose an `out=` that ends in .npy.")
    if matrix:
        _Debiaser(model, table, progress).matrix(matrix, out)
    else:
        _Debiaser(model, table, progress).folder(features, out)


class _Debiaser:
    def __init__(self, model: Path, table: Path, progress: Progress) -> None:
        self._card, self._table, self._progress = (trained := Model.read(model)).card, table, progress
        self._embed, self._numbers = GraphOutput(trained.graph, contract.EMBEDDING), dict[str, int]()

    def matrix(self, source: Path, out: Path) -> None:
        sites, width = self._sites_by_row(source), self._card.embedding_width
        shape = open_matrix_file(source, len(sites)).shape
        require_fit(self._card, shape[1], read_feature_card(source, shape[1]))
        key = short_digest(self._card.identity.id, *((str(each), slide_stamp(each)) for each in (source, self._table)))
        out.parent.mkdir(parents=True, exist_ok=True)
        about = {"descr": "<f4", "fortran_order": False, "shape": (len(sites), width)}
        np.lib.format.write_array_header_1_0(header := io.BytesIO(), about)
        with (staged := out.with_name(f".{out.name}.{key}.part")).open("ab") as file:
            done = max(0, file.tell() - header.tell()) // (4 * width)
            file.truncate(header.tell() + 4 * width * done if done else 0)
            file.write(b"" if done else header.getvalue())
            for start in range(done, len(sites), CHUNK_ROWS):
                rows = slice(start, start + CHUNK_ROWS)
                # Mapped anew each time, or the pages that were read would add up in this process's memory.
                file.write(self._embedded(open_matrix_file(source, len(sites))[rows], sites[rows], source).tobytes())
                self._progress(min(rows.stop, len(sites)), len(sites))
        sync(staged)
        staged.replace(out)

    def folder(self, source: Path, out: Path) -> None:
        cohort = read_cohort(self._table, for_training=False).drop_duplicates("slide")
        files = {
            file: self._number(cohort.site[line], line)
            for line, found in slide_feature_files(source, self._table, cohort).items()
            for file in _with_twin(found)
            if file.is_relative_to(source)
        }
        out.mkdir(parents=True, exist_ok=True)
        with (out / JOURNAL_FILE).open("a+") as journal:
            journal.seek(0)
            written = {line[:16]: line[16:].strip() for line in journal}
            for done, (file, site) in enumerate(files.items(), 1):
                target, key = (
                    out / file.relative_to(source),
                    short_digest(self._card.identity.id, site, slide_stamp(file)),
                )
                if (name := short_digest(str(file.relative_to(source)))) not in written and target.exists():
                    raise CohortError(
                        f"{target} is not from `siteblind debias`, and would be lost; choose another `out=`."
                    )
                if written.get(name) != key or not target.exists():
                    print(f"\n{name}", file=journal, end="", flush=True)
                    self._write_file(file, site, target)
                    print(key, file=journal, end="", flush=True)
                self._progress(done, len(files))
        for folder in {(out / file.relative_to(source)).parent for file in files}:
            sweep_parts(folder)

    def _write_file(self, source: Path, site: int, target: Path) -> None:
        with open_matrix(source) as values, atomic_files(target) as (staged,):
            shape, width = values.shape if values.size else (0, self._card.feature_width), self._card.embedding_width
            require_fit(self._card, shape[-1], None)
            chunks = (values[..., start : start + CHUNK_ROWS, :] for start in range(0, shape[-2], CHUNK_ROWS))
            found = [
                np.empty((0, width)),
                *(self._embedded(each.reshape(-1, shape[-1]), site, source) for each in chunks),
            ]
            embeddings = np.concatenate(found).astype(values.dtype).reshape(*shape[:-1], width)
            profile = self._card.profiles[site - 1].name if site else ""
            about = {"siteblind_model_id": self._card.identity.id, "siteblind_profile": profile}
            staged.write_bytes(
                _as_hdf5(values, embeddings, about) if isinstance(values, h5py.Dataset) else _as_pt(embeddings)
            )

    def _embedded(self, features: Floats, sites: Integers | int, source: Path) -> Floats:
        if not np.isfinite(embeddings := self._embed(features, sites)).all():
            raise CohortError(f"{source} has values that are not finite; extract those features again.")
        return embeddings

    def _sites_by_row(self, source: Path) -> Integers:
        """Return the number of each row's profile. The table is not held, as it has a row for each tile."""
        with open_table(self._table, [], plain_column, expected=KNOWN_COLUMNS) as (header, rows):
            site, stated = (header.index(name) if name in header else None for name in ("site", ROW_COLUMN))
            if site is None and self._card.profiles:
                log.warning("%s has no column site, so no hospital's profile is used.", self._table)
            numbers, is_in_order = array("h"), True
            for line, cells in rows:
                is_in_order = is_in_order and (stated is None or cells[stated] == str(len(numbers)))
                numbers.append(self._number("" if site is None else cells[site], line))
        if is_in_order:
            return np.asarray(numbers)
        with open_table(self._table, [ROW_COLUMN], plain_column) as (header, rows):
            order = feature_rows(pd.Series({line: cells[header.index(ROW_COLUMN)] for line, cells in rows}), source)
        return np.take(numbers, order.argsort())

    def _number(self, site: str, line: int) -> int:
        if site not in self._numbers:
            is_named = bool(self._card.profiles) and not is_placeholder(site)
            try:
                self._numbers[site] = self._card.require_profile(original_text(site)) if is_named else 0
            except ModelError as error:
                raise CohortError(f"{self._table}, line {line}: {error}") from error
            if not is_named and list(self._numbers.values()).count(0) == 1:
                cause = "Rows without a site" if self._card.profiles else "This model has no profiles, so all rows"
                log.info("%s take the path for an unnamed hospital.", cause)
        return self._numbers[site]


def _with_twin(file: Path) -> Iterator[Path]:
    """CLAM writes each slide's features twice, and trains on the second copy."""
    yield file
    if file.parent.name == "h5_files" and (twin := file.parents[1] / "pt_files" / f"{file.stem}.pt").exists():
        yield twin


def _as_hdf5(features: Any, embeddings: Floats, about: dict[str, str]) -> bytes:
    """Return a copy of the features' file, with the embeddings in their place."""
    with h5py.File(content := io.BytesIO(), "w") as copy:
        copy.attrs.update({**features.file.attrs, **about})
        for name in features.file:
            if f"/{name}" != features.name:
                features.file.copy(name, copy)
        copy.create_dataset(features.name, data=embeddings).attrs.update(features.attrs)
    return content.getvalue()


def _as_pt(embeddings: Floats) -> bytes:
    import torch

    torch.save(torch.from_numpy(embeddings), content := io.BytesIO())
    return content.getvalue()
