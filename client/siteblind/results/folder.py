"""A folder of results."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from siteblind._util.files import atomic_files, sweep_parts, write_text
from siteblind.results.geojson import write_geojson
from siteblind.results.hdf5 import stored_source_id, write_hdf5
from siteblind.results.heatmap import HEATMAP_SUFFIX, heatmap_page
from siteblind.results.previews import PREVIEW_FOLDER, PREVIEW_SUFFIXES, write_previews
from siteblind.results.record import RecordHeader, SlideRecord
from siteblind.results.result import ScoredResult, SlideResult
from siteblind.results.summary import write_summary
from siteblind.status import Status

RECORD: TypeAdapter[SlideRecord] = TypeAdapter(SlideRecord)


class ResultFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        sweep_parts(self.path)

    def write(self, result: SlideResult) -> SlideRecord:
        """Replace this slide's earlier result, never another's. Returns the record under the name that it got."""
        record: Any = result.record.model_copy(update={"name": self._name_for(result.record)})
        result, files = replace(result, record=record), self._files(record.name)
        if not isinstance(result, ScoredResult):
            for stale in reversed(files):
                stale.unlink(missing_ok=True)
            write_text(files[-1], record.to_json())
            return result.record
        (self.path / PREVIEW_FOLDER).mkdir(exist_ok=True)
        with atomic_files(*files) as (hdf5, geojson, heatmap, *previews, json):
            write_hdf5(hdf5, result)
            write_geojson(geojson, result)
            heatmap_page(result).save(heatmap, "PNG", compress_level=1)
            write_previews(previews, result)
            json.write_text(record.to_json(), encoding="utf-8")
        return result.record

    def finished(self, wanted: RecordHeader) -> SlideRecord | None:
        """Return the earlier result of this slide, model and settings if it is whole. A failure does not count."""
        files = self._files(self._name_for(wanted))
        earlier = _read_record(files[-1])
        if earlier is None or (earlier.model, earlier.provenance.inputs_id) != (
            wanted.model,
            wanted.provenance.inputs_id,
        ):
            return None
        is_whole = earlier.status == Status.NO_TISSUE or (
            earlier.status == Status.SCORED and all(map(Path.exists, files))
        )
        return earlier if is_whole else None

    def records(self) -> list[SlideRecord]:
        return [record for path in sorted(self.path.glob("*.json")) if (record := _read_record(path))]

    def write_summary(self) -> None:
        """Write `summary.csv` and `index.html` for every slide in the folder, from this run or an earlier one."""
        write_summary(self.path, self.records())

    def _files(self, name: str) -> list[Path]:
        """List a result's files in the order of writing. The HDF5 file names its slide, and the JSON is last."""
        previews = [f"{PREVIEW_FOLDER}/{name}{suffix}" for suffix in PREVIEW_SUFFIXES]
        names = [f"{name}.h5", f"{name}.geojson", f"{name}{HEATMAP_SUFFIX}", *previews, f"{name}.json"]
        return [self.path / name for name in names]

    def _name_for(self, record: RecordHeader) -> str:
        source = record.provenance.source_id
        distinct = f"{record.name}-{source[:8]}"
        # Anything else under the plain name is another slide's result, or the user's own annotations or features.
        is_taken = self._owner(record.name) != source and any(map(Path.exists, self._files(record.name)))
        return distinct if is_taken or self._owner(distinct) == source else record.name

    def _owner(self, name: str) -> str | None:
        files = self._files(name)
        earlier = _read_record(files[-1])
        return earlier.provenance.source_id if earlier else stored_source_id(files[0])


def is_result_picture(path: Path) -> bool:
    """Tell whether we wrote this picture, so that a search for slides can pass over it."""
    return path.name.endswith((HEATMAP_SUFFIX, *PREVIEW_SUFFIXES))


def _read_record(path: Path) -> SlideRecord | None:
    try:
        return RECORD.validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
