"""A folder of results."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from siteblind._util.files import atomic_files, exclusive, short_digest, sweep_parts, write_text
from siteblind.errors import SiteblindError
from siteblind.model.shift import RECENT_SLIDES, Shift, Signature
from siteblind.results.geojson import is_our_geojson, write_geojson
from siteblind.results.hdf5 import read_signature, stored_source_id, stored_tiles, write_hdf5, write_stamp_hdf5
from siteblind.results.heatmap import HEATMAP_SUFFIX, heatmap_page
from siteblind.results.matching import SlideIds, has_same_region, is_current, is_other_content, likeness
from siteblind.results.previews import PREVIEW_FOLDER, PREVIEW_SUFFIXES, write_previews
from siteblind.results.record import RecordHeader, SlideRecord
from siteblind.results.result import ScoredResult, SlideResult
from siteblind.results.summary import Columns, forget_columns, read_columns, summary_output, summary_rows, write_summary
from siteblind.status import Status

if TYPE_CHECKING:
    import anndata
    import pandas as pd

RECORD: TypeAdapter[SlideRecord] = TypeAdapter(SlideRecord)
LOCK_FILE, STAMP_FOLDER = ".lock", "stamp"
SUFFIXED = re.compile(r"(.*)-[0-9a-f]{8}")


class ResultFolder:
    """Any number of runs may write to one folder at once. Only writing creates it."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self._is_prepared, self._with_columns = False, set[str]()
        self._suffixed = defaultdict[str, set[str]](set)
        for file in self.path.glob("*.json"):
            if found := SUFFIXED.fullmatch(file.stem):
                self._suffixed[found[1]].add(file.stem)

    def require(self) -> None:
        if not self.path.is_dir():
            raise SiteblindError(f"{self.path} is no folder of results; check the path.")

    def require_writable(self, inputs: Iterable[Path | None] = ()) -> None:
        """Refuse a folder in which the summary would replace a file of the user's."""
        summary_output(self.path, lambda: bool(self.records()), inputs).require(["summary.csv", "index.html"])

    def prepare(self) -> None:
        """Create the folder, and clear what a killed run left in it."""
        if not self._is_prepared:
            self.path.mkdir(parents=True, exist_ok=True)
            sweep_parts(self.path)
            self._is_prepared, self._with_columns = True, set(read_columns(self.path))

    def write(self, result: SlideResult) -> SlideRecord:
        """Replace the earlier result of this slide and region, never another's. A failure replaces only a failure.

        Returns the record under the name that it got.
        """
        if not isinstance(result, SlideResult):
            raise TypeError(f"Expected what `Scorer.score` returns, not {type(result).__name__}.")
        self.prepare()
        with exclusive(self.path / LOCK_FILE):
            earlier = self.results_of(SlideIds.of(result.record))
            if result.record.status == Status.FAILED:
                if any(each.status != Status.FAILED and not is_other_content(each, result.record) for each in earlier):
                    return result.record
                earlier = [each for each in earlier if each.status == Status.FAILED]
            record: Any = result.record.model_copy(update={"name": self._name_for(result.record, earlier)})
            is_same_slide = any(each.name == record.name and not is_other_content(each, record) for each in earlier)
            if record.name in self._with_columns and not is_same_slide:
                forget_columns(self.path, record.name)  # They are another slide's patient and label.
            self._write_files(result := replace(result, record=record))
            outdated = (each for each in earlier if each.status == Status.FAILED or has_same_region(each, record))
            self._remove(each for each in outdated if each.name != record.name)
        return result.record

    def finished(self, wanted: RecordHeader) -> SlideRecord | None:
        """Return the earlier result of this slide, model and settings if it is whole. A failure does not count."""
        earlier = self.results_of(SlideIds.of(wanted))
        return next((each for each in earlier if is_current(each, wanted) and self._is_whole(each)), None)

    def withdraw(self, header: RecordHeader, only_failures: bool) -> None:
        """Remove the result of a file as a whole, once each of its scenes has its own."""
        with exclusive(self.path / LOCK_FILE):
            earlier = [each for each in self.results_of(SlideIds.of(header)) if has_same_region(each, header)]
            self._remove(each for each in earlier if each.status == Status.FAILED or not only_failures)

    def to_pandas(self) -> pd.DataFrame:
        """Return a row for each slide, as `summary.csv` has."""
        import pandas as pd

        records = self.records()
        return pd.DataFrame(summary_rows(records, self._shifts(records), read_columns(self.path)))

    def to_anndata(self) -> anndata.AnnData:
        """Return the embeddings of all scored tiles, with their scores and their slides' rows as observations."""
        from siteblind.results.annotated_data import annotated_tiles

        return annotated_tiles(self.path, self.to_pandas())

    def records(self) -> list[SlideRecord]:
        self.require()
        return [record for path in sorted(self.path.glob("*.json")) if (record := _read_record(path))]

    def results_of(self, slide: SlideIds) -> list[SlideRecord]:
        """Return the records of this slide, for any region. Those of its content count before those of its path."""
        names = dict.fromkeys([slide.name, _distinct_name(slide), *sorted(self._suffixed.get(slide.name, ()))])
        found = [(likeness(record, slide), record) for name in names if (record := _read_record(self._files(name)[-1]))]
        best = max([1, *(alike for alike, _ in found)])
        return [record for alike, record in found if alike == best or (alike and record.status == Status.FAILED)]

    def write_summary(self, columns: Columns | None = None) -> list[Shift]:
        """Write `summary.csv` and `index.html` for every slide in the folder, and return the shifts in them.

        `columns` has the user's own cells by result, which later summaries keep.
        """
        self.prepare()
        with exclusive(self.path / LOCK_FILE):
            records = self.records()
            write_summary(self.path, records, shifts := self._shifts(records), columns or {})
            self._with_columns.update(columns or ())
        return list(shifts.values())

    def _shifts(self, records: list[SlideRecord]) -> dict[tuple[str, str | None], Shift]:
        """Return the shifts that are noticed among the latest slides, by model id and site."""
        signatures = defaultdict[tuple[str, str | None], list[Signature]](list)
        for record in sorted(records, key=lambda record: record.provenance.created, reverse=True):
            group = signatures[record.model.id, record.site]
            if len(group) < RECENT_SLIDES and (found := read_signature(self._files(record.name)[0])):
                group.append(found.signature)
        return {key: shift for key, group in signatures.items() if (shift := Shift.of(key[1], group)).is_noticed}

    def _write_files(self, result: SlideResult) -> None:
        files = self._files(result.record.name)
        if not isinstance(result, ScoredResult):
            earlier = _read_record(files[-1])
            write_text(files[-1], result.record.to_json())
            for stale in self._own_files(earlier)[:-1] if earlier else ():
                stale.unlink(missing_ok=True)
            return
        for folder in (PREVIEW_FOLDER, STAMP_FOLDER):
            (self.path / folder).mkdir(exist_ok=True)
        with atomic_files(*files) as (hdf5, stamp, geojson, heatmap, *previews, json):
            write_hdf5(hdf5, result)
            write_stamp_hdf5(stamp, result)
            write_geojson(geojson, result)
            heatmap_page(result).save(heatmap, "PNG", compress_level=1)
            write_previews(previews, result)
            json.write_text(result.record.to_json(), encoding="utf-8")

    def _remove(self, records: Iterable[SlideRecord]) -> None:
        for record in records:
            for file in reversed(self._own_files(record)):
                file.unlink(missing_ok=True)

    def _is_whole(self, record: SlideRecord) -> bool:
        if record.status != Status.SCORED:
            return record.status == Status.NO_TISSUE
        files = self._files(record.name)
        return all(file.exists() and file.stat().st_size for file in files) and stored_tiles(files[0]) == record.tiles

    def _files(self, name: str) -> list[Path]:
        """List a result's files in the order of writing. The HDF5 file names its slide, and the JSON is last."""
        previews = [f"{PREVIEW_FOLDER}/{name}{suffix}" for suffix in PREVIEW_SUFFIXES]
        names = [f"{name}.h5", f"{STAMP_FOLDER}/{name}.h5", f"{name}.geojson", f"{name}{HEATMAP_SUFFIX}", *previews]
        return [self.path / each for each in (*names, f"{name}.json")]

    def _own_files(self, record: SlideRecord) -> list[Path]:
        """List the files that a record vouches for. Annotations that a viewer has saved over ours are the user's."""
        files = self._files(record.name)
        if record.status != Status.SCORED:
            return files[-1:]
        return [file for file in files if file.suffix != ".geojson" or is_our_geojson(file)]

    def _name_for(self, record: RecordHeader, earlier: list[SlideRecord]) -> str:
        replaced = [each for each in earlier if has_same_region(each, record)]
        replaced.sort(key=lambda each: each.status == Status.FAILED)
        for each in replaced or [each for each in earlier if each.status == Status.FAILED]:
            if self._is_free(each.name, self._own_files(each)):
                return each.name
        distinct = _distinct_name(SlideIds.of(record))
        others = (f"{record.name}-{short_digest(distinct, number)[:8]}" for number in count())
        # Anything else under a name is another result, or the user's own annotations or features.
        name = next(
            each
            for each in chain([record.name, distinct], others)
            if self._is_free(each, self._unfinished(each, record))
        )
        if name != record.name:
            self._suffixed[record.name].add(name)
        return name

    def _is_free(self, name: str, replaceable: list[Path]) -> bool:
        return not any(file.exists() for file in self._files(name) if file not in replaceable)

    def _unfinished(self, name: str, record: RecordHeader) -> list[Path]:
        """List what a run left under this name when it was killed while it wrote this slide."""
        files = self._files(name)
        is_unfinished = not _read_record(files[-1]) and stored_source_id(files[0]) == record.provenance.source_id
        return files if is_unfinished else []


def _distinct_name(slide: SlideIds) -> str:
    return f"{slide.name}-{short_digest(slide.content_id or slide.source_id, slide.mask)[:8]}"


def is_result_picture(path: Path) -> bool:
    """Tell whether we wrote this picture, so that a search for slides can pass over it."""
    return path.name.endswith((HEATMAP_SUFFIX, *PREVIEW_SUFFIXES))


def _read_record(path: Path) -> SlideRecord | None:
    try:
        # The file's name counts, so that a copy under another name is never taken for the original's files.
        return RECORD.validate_json(path.read_bytes()).model_copy(update={"name": path.stem})
    except FileNotFoundError, ValidationError:
        return None
