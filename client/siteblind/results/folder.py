"""A folder of results."""

from pathlib import Path

from siteblind.errors import SiteblindError
from siteblind.files import atomic_files, sweep_parts, write_text
from siteblind.results.geojson import write_geojson
from siteblind.results.hdf5 import stored_source_id, write_hdf5
from siteblind.results.heatmap import write_heatmap
from siteblind.results.previews import PREVIEW_FOLDER, PREVIEW_SUFFIXES, write_previews
from siteblind.results.record import SlideRecord, SlideResult
from siteblind.results.summary import write_summary
from siteblind.slides.discovery import HEATMAP_SUFFIX


class ResultFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        sweep_parts(self.path)

    def write(self, result: SlideResult) -> SlideRecord:
        """Replace this slide's earlier result, never another's. Returns the record under the name that it got."""
        record = result.record.model_copy(update={"name": self._name_for(result.record)})
        files = self._files(record.name)
        if result.tiles is None or result.pictures is None or record.geometry is None:
            for stale in reversed(files):
                stale.unlink(missing_ok=True)
            write_text(files[-1], record.to_json())
            return record
        (self.path / PREVIEW_FOLDER).mkdir(exist_ok=True)
        with atomic_files(*files) as (hdf5, geojson, heatmap, *previews, json):
            write_hdf5(hdf5, record, record.geometry, result.tiles)
            write_geojson(geojson, record, record.geometry, result.tiles)
            write_heatmap(heatmap, record, record.geometry, result.tiles, result.pictures.overview)
            write_previews(previews, record.geometry, result.tiles, result.pictures)
            json.write_text(record.to_json(), encoding="utf-8")
        return record

    def finished(self, wanted: SlideRecord) -> SlideRecord | None:
        """The result that this slide, model and settings gave earlier, if it is whole. Failures are tried again."""
        files = self._files(self._name_for(wanted))
        earlier = _read_record(files[-1])
        if earlier is None or (earlier.model, earlier.provenance.inputs_id) != (
            wanted.model,
            wanted.provenance.inputs_id,
        ):
            return None
        is_whole = earlier.status == "no_tissue" or (earlier.status == "scored" and all(map(Path.exists, files)))
        return earlier if is_whole else None

    def records(self) -> list[SlideRecord]:
        return [record for path in sorted(self.path.glob("*.json")) if (record := _read_record(path))]

    def write_summary(self) -> None:
        """Write `summary.csv` and `index.html` for every slide in the folder, from this run or an earlier one."""
        write_summary(self.path, self.records())

    def _files(self, name: str) -> list[Path]:
        """In the order of writing. The first names its slide, should a run be killed; the last vouches for the rest."""
        previews = [f"{PREVIEW_FOLDER}/{name}{suffix}" for suffix in PREVIEW_SUFFIXES]
        names = [f"{name}.h5", f"{name}.geojson", f"{name}{HEATMAP_SUFFIX}", *previews, f"{name}.json"]
        return [self.path / name for name in names]

    def _name_for(self, record: SlideRecord) -> str:
        source = record.provenance.source_id
        distinct = f"{record.name}-{source[:8]}"
        # Anything else under the plain name is another slide's result, or the user's own annotations or features.
        is_taken = self._owner(record.name) != source and any(map(Path.exists, self._files(record.name)))
        return distinct if is_taken or self._owner(distinct) == source else record.name

    def _owner(self, name: str) -> str | None:
        files = self._files(name)
        earlier = _read_record(files[-1])
        return earlier.provenance.source_id if earlier else stored_source_id(files[0])


def _read_record(path: Path) -> SlideRecord | None:
    try:
        return SlideRecord.parse(path.read_bytes(), path, SiteblindError)
    except (FileNotFoundError, SiteblindError):
        return None
