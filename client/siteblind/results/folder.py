"""A folder of results."""

from pathlib import Path

from siteblind.errors import SiteblindError
from siteblind.files import atomic_files, write_text
from siteblind.results.geojson import write_geojson
from siteblind.results.hdf5 import stored_source_id, write_hdf5
from siteblind.results.heatmap import write_heatmap
from siteblind.results.record import SlideRecord, SlideResult
from siteblind.results.summary import write_summary
from siteblind.slides.discovery import HEATMAP_SUFFIX

SUFFIXES = (".h5", ".geojson", HEATMAP_SUFFIX, ".json")
"""In the order of writing. The first names its slide, should a run be killed; the last vouches for the rest."""


class ResultFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)

    def write(self, result: SlideResult) -> SlideRecord:
        """Replace this slide's earlier result, never another's. Returns the record under the name that it got."""
        record = result.record.model_copy(update={"name": self._name_for(result.record)})
        files = self._files(record.name)
        if result.tiles is None or result.overview is None or record.geometry is None:
            for stale in reversed(files):
                stale.unlink(missing_ok=True)
            write_text(files[-1], record.to_json())
            return record
        with atomic_files(*files) as (hdf5, geojson, heatmap, json):
            write_hdf5(hdf5, record, record.geometry, result.tiles)
            write_geojson(geojson, record, record.geometry, result.tiles)
            write_heatmap(heatmap, record, record.geometry, result.tiles, result.overview)
            json.write_text(record.to_json(), encoding="utf-8")
        return record

    def records(self) -> list[SlideRecord]:
        return [record for path in sorted(self.path.glob("*.json")) if (record := _read_record(path))]

    def write_summary(self) -> None:
        """Write `summary.csv` and `index.html` for every slide in the folder, from this run or an earlier one."""
        write_summary(self.path, self.records())

    def _files(self, name: str) -> list[Path]:
        return [self.path / f"{name}{suffix}" for suffix in SUFFIXES]

    def _name_for(self, record: SlideRecord) -> str:
        source = record.provenance.source_id
        files = self._files(record.name)
        earlier = _read_record(files[-1])
        # Anything else under this name is another slide's result, or the user's own annotations or features.
        owner = earlier.provenance.source_id if earlier else stored_source_id(files[0])
        is_free = owner == source or not any(path.exists() for path in files)
        return record.name if is_free else f"{record.name}-{source[:8]}"


def _read_record(path: Path) -> SlideRecord | None:
    try:
        return SlideRecord.parse(path.read_bytes(), path, SiteblindError)
    except (FileNotFoundError, SiteblindError):
        return None
