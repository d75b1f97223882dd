"""Debiases features that the user already has: a matrix to a matrix, or a folder to a folder."""

import glob
import io
import logging
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from siteblind._util.files import short_digest, sweep_parts
from siteblind._util.outputs import Output
from siteblind._util.tables import original_text
from siteblind.errors import CohortError, OutputError
from siteblind.slides.identity import slide_stamp
from siteblind.triton import contract
from siteblind.types import Floats, Integers, Progress, ignore_progress
from siteblind_training.cohort.columns import KNOWN_COLUMNS, ROW_COLUMN, column_for, plain_column, read_cohort
from siteblind_training.cohort.feature_files import (
    MODEL_ID,
    NAMING,
    common_maker,
    feature_files_in,
    open_matrix,
    slide_feature_files,
    stated_maker,
)
from siteblind_training.cohort.features import (
    feature_rows,
    matrix_file,
    open_matrix_file,
    read_feature_card,
    require_fit,
)
from siteblind_training.cohort.kinds import SAMPLE_ROWS, samples_by_site
from siteblind_training.cohort.sites import profile_numbers, require_no_unread_sites
from siteblind_training.cohort.table import open_table
from siteblind_training.model_folder import Model
from siteblind_training.profiles.belonging import require_kind
from siteblind_training.profiles.graph import GraphOutput

CHUNK_ROWS = 4096
EARLIER_JOURNAL = ".debiased"
"""In this file, a release without ledgers listed a digest of each name that it wrote."""

log = logging.getLogger(__name__)


def debias_features(table: Path, features: Path, model: Path, out: Path, progress: Progress = ignore_progress) -> None:
    """Write the embeddings of a cohort's features to `out`. A run that was stopped goes on where it was."""
    matrix = matrix_file(features)
    if out.resolve() == features.resolve():
        raise OutputError(f"Writing to {out} would replace the input; choose another `out=`.")
    if matrix and out.suffix.lower() != ".npy":
        raise CohortError("A matrix gives a matrix; choose an `out=` that ends in .npy.")
    if matrix:
        _Debiaser(model, table, progress).matrix(matrix, out)
    else:
        _Debiaser(model, table, progress).folder(features, out)


class _Debiaser:
    def __init__(self, model: Path, table: Path, progress: Progress) -> None:
        self._model, self._table, self._progress = Model.read(model), table, progress
        self._card, self._embed = self._model.card, GraphOutput(self._model.graph, contract.EMBEDDING)

    def matrix(self, source: Path, out: Path) -> None:
        (output := Output(out.parent, "debias", [source, self._table])).require([out.name])
        sites = self._sites_by_row(source)
        values = open_matrix_file(source, len(sites))
        require_fit(self._card, values.shape[1], card := read_feature_card(source, values.shape[1]))
        if not (card and self._card.encoder):
            self._require_kind(samples_by_site(pd.Series(sites), values))
        key = short_digest(self._card.identity.id, *((str(each), slide_stamp(each)) for each in (source, self._table)))
        with output.locked(), output.replacing(out.name) as (staged,):
            begun = out.with_name(f".{out.name}.{key}.part")
            for other in set(out.parent.glob(f".{glob.escape(out.name)}.{'?' * len(key)}.part")) - {begun}:
                other.unlink()  # A run with another model or input left it.
            self._append_rows(source, sites, begun)
            begun.replace(staged)

    def _append_rows(self, source: Path, sites: Integers, begun: Path) -> None:
        width = self._card.embedding_width
        about = {"descr": "<f4", "fortran_order": False, "shape": (len(sites), width)}
        np.lib.format.write_array_header_1_0(header := io.BytesIO(), about)
        with begun.open("ab") as file:
            done = max(0, file.tell() - header.tell()) // (4 * width)
            file.truncate(header.tell() + 4 * width * done if done else 0)
            file.write(b"" if done else header.getvalue())
            for start in range(done, len(sites), CHUNK_ROWS):
                rows = slice(start, start + CHUNK_ROWS)
                # Mapped anew each time, or the pages that were read would add up in this process's memory.
                file.write(self._embedded(open_matrix_file(source, len(sites))[rows], sites[rows], source).tobytes())
                self._progress(min(rows.stop, len(sites)), len(sites))

    def folder(self, source: Path, out: Path) -> None:
        cohort = read_cohort(self._table, for_training=False).drop_duplicates("slide")
        found, numbers = slide_feature_files(source, self._table, cohort), self._numbers(cohort)
        sites = {
            str(file.relative_to(source)): int(number)
            for first, number in zip(found.values(), numbers, strict=True)
            for file in _with_twin(first)
            if file.is_relative_to(source)
        }
        (output := _folder_output(out, [source / name for name in sites])).require(sites)
        require_fit(self._card, self._card.feature_width, None, common_maker(found, self._table))
        self._require_kind(self._samples(list(found.values()), numbers))
        with output.locked():
            self._clear_other_models(output, sites)
            for done, (name, site) in enumerate(sites.items(), 1):
                note = f"{self._card.identity.id} {short_digest(site, slide_stamp(source / name))}"
                if output.note_of(name) != note:
                    with output.replacing(name, note=note) as (staged,):
                        staged.write_bytes(self._debiased_file(source / name, site))
                self._progress(done, len(sites))
            for folder in {(out / name).parent for name in sites}:
                sweep_parts(folder)

    def _clear_other_models(self, output: Output, names: Collection[str]) -> None:
        """Another model's files go first, so that a stopped run leaves no mixture. None may be left over."""

        def model_of(name: str) -> str:
            return (output.note_of(name) or "").partition(" ")[0] or stated_maker(output.folder / name).get(
                MODEL_ID, ""
            )

        written = filter(
            output.owns, (str(file.relative_to(output.folder)) for file in feature_files_in(output.folder))
        )
        others = [name for name in written if model_of(name) not in ("", self._card.identity.id)]
        if left := set(others).difference(names):
            raise OutputError(
                f"{output.folder} holds {len(left):,} files of other slides from another model, which would not "
                "compare with these; choose another `out=`."
            )
        output.remove(others)

    def _samples(self, files: list[Path], numbers: Integers) -> Iterator[tuple[int, Floats]]:
        """Check each file's width, and draw some rows of each profile's files."""
        parts, counts = defaultdict[int, list[Floats]](list), np.bincount(numbers)
        for file, number in zip(files, numbers, strict=True):
            with open_matrix(file) as values:
                if values.size:
                    require_fit(self._card, values.shape[-1], None)
                    step = -(-values.shape[-2] * counts[number] // SAMPLE_ROWS)
                    parts[number].append(values[..., ::step, :].reshape(-1, values.shape[-1]))
        return ((number, np.concatenate(own).astype(np.float32)) for number, own in parts.items())

    def _require_kind(self, samples: Iterable[tuple[Any, Floats]]) -> None:
        names = ["", *(profile.name for profile in self._card.profiles)]
        require_kind(self._model, ((names[int(number)], sample) for number, sample in samples))

    def _debiased_file(self, source: Path, site: int) -> bytes:
        with open_matrix(source) as values:
            shape, width = values.shape if values.size else (0, self._card.feature_width), self._card.embedding_width
            require_fit(self._card, shape[-1], None)
            chunks = (values[..., start : start + CHUNK_ROWS, :] for start in range(0, shape[-2], CHUNK_ROWS))
            found = [
                np.empty((0, width)),
                *(self._embedded(each.reshape(-1, shape[-1]), site, source) for each in chunks),
            ]
            embeddings = np.concatenate(found).astype(values.dtype).reshape(*shape[:-1], width)
            if not isinstance(values, h5py.Dataset):
                return _as_pt(embeddings)
            profile = self._card.profiles[site - 1].name if site else ""
            return _as_hdf5(
                values, embeddings, self._card.name, {MODEL_ID: self._card.identity.id, "siteblind_profile": profile}
            )

    def _embedded(self, features: Floats, sites: Integers | int, source: Path) -> Floats:
        if not np.isfinite(embeddings := self._embed(features, sites)).all():
            raise CohortError(f"{source} has values that are not finite; extract those features again.")
        return embeddings

    def _sites_by_row(self, source: Path) -> Integers:
        """Return the number of each row's profile. The table is not held, as it has a row for each tile."""
        with open_table(self._table, [], plain_column, expected=KNOWN_COLUMNS) as (header, rows):
            site, stated = (
                header.index(name) if name in header else None for name in (column_for("site", header), ROW_COLUMN)
            )
            codes, firsts, is_in_order = array("i"), dict[str, tuple[int, int, list[str]]](), True
            for line, cells in rows:
                is_in_order = is_in_order and (stated is None or cells[stated] == str(len(codes)))
                if (name := "" if site is None else cells[site]) not in firsts:
                    firsts[name] = len(firsts), line, cells
                codes.append(firsts[name][0])
        distinct = pd.DataFrame({line: dict(zip(header, cells, strict=True)) for _, line, cells in firsts.values()}).T
        numbers = self._numbers(distinct.assign(site=list(map(original_text, firsts)))).astype(np.int16)[codes]
        if is_in_order:
            return numbers
        with open_table(self._table, [ROW_COLUMN], plain_column) as (header, rows):
            order = feature_rows(pd.Series({line: cells[header.index(ROW_COLUMN)] for line, cells in rows}), source)
        return np.take(numbers, order.argsort())

    def _numbers(self, rows: pd.DataFrame) -> Integers:
        require_no_unread_sites(self._card, rows, self._table)
        if not (numbers := profile_numbers(self._card, rows.site, self._table)).all():
            cause = "Rows without a site" if self._card.profiles else "This model has no profiles, so all rows"
            log.info("%s take the path for an unnamed hospital.", cause)
        return numbers


def _folder_output(out: Path, inputs: list[Path]) -> Output:
    journal = out / EARLIER_JOURNAL
    earlier = {line[:16] for line in journal.read_text().splitlines()} if journal.is_file() else set()
    return Output(out, "debias", inputs, lambda path: short_digest(str(path.relative_to(out))) in earlier)


def _with_twin(file: Path) -> Iterator[Path]:
    """CLAM writes each slide's features twice, and trains on the second copy."""
    yield file
    if file.parent.name == "h5_files" and (twin := file.parents[1] / "pt_files" / f"{file.stem}.pt").exists():
        yield twin


def _as_hdf5(features: Any, embeddings: Floats, model: str, about: dict[str, str]) -> bytes:
    """Return a copy of the features' file, with the embeddings in their place."""

    def renamed(attributes: Any) -> dict[str, Any]:
        """Or a slide encoder that needs the extractor's own features would take these for them."""
        names = {name: np.asarray(attributes[name]).astype(str) for name in NAMING if name in attributes}
        return {**attributes, **{name: f"{value}+{model}" for name, value in names.items()}}

    with h5py.File(content := io.BytesIO(), "w") as copy:
        copy.attrs.update(renamed(features.file.attrs) | about)
        for name in features.file:
            if f"/{name}" != features.name:
                features.file.copy(name, copy)
        copy.create_dataset(features.name, data=embeddings).attrs.update(renamed(features.attrs))
    return content.getvalue()


def _as_pt(embeddings: Floats) -> bytes:
    import torch

    torch.save(torch.from_numpy(embeddings), content := io.BytesIO())
    return content.getvalue()
