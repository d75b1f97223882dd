"""Sorts the DICOM files of a folder into slides, one for each series."""

import os
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from cachetools.func import ttl_cache

from siteblind.errors import SlideError

WHOLE_SLIDE = "1.2.840.10008.5.1.4.1.1.77.1.6"
UNREADABLE = "unreadable"
OTHER_OBJECT = "other"


def is_dicom(path: Path) -> bool:
    """Look at the content too, because a PACS exports files without an extension, or with a UID for a name."""
    if not os.path.isfile(path):  # Opening a named pipe would wait for ever.
        return False
    if path.suffix.lower() in (".dcm", ".dicom"):
        return True
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False


def series_in(folder: Path) -> dict[str, list[Path]]:
    """Return the files of each whole-slide series, and under `UNREADABLE` those whose series cannot be told."""
    groups = defaultdict(list)
    for path in sorted(folder.iterdir()):
        if not path.name.startswith(".") and is_dicom(path):
            groups[_series_of(path, path.stat().st_mtime_ns, path.stat().st_size)].append(path)
    return {series: files for series, files in groups.items() if series != OTHER_OBJECT}


def series_files(path: Path) -> list[Path]:
    """Return all files of the slide that a folder holds, or that a file belongs to."""
    groups = dict(series_in(path) if path.is_dir() else _shared_folder(path.parent, path.parent.stat().st_mtime_ns))
    unreadable = groups.pop(UNREADABLE, [])
    if path in unreadable or (unreadable and len(groups) < 2):
        raise SlideError("A DICOM file in the folder is not readable; copy the folder again.")
    matching = [files for files in groups.values() if path.is_dir() or path in files]
    if len(matching) > 1:
        raise SlideError(f"The folder holds {len(matching)} DICOM series; give one file of the series to use.")
    if not matching:
        raise SlideError("It holds no DICOM whole-slide image; give a slide file, or the folder of one.")
    return matching[0]


@ttl_cache(maxsize=4, ttl=10)
def _shared_folder(folder: Path, modified: int) -> dict[str, list[Path]]:
    """List a folder once, and not again for each of the series that it holds."""
    return series_in(folder)


@lru_cache(maxsize=100_000)
def _series_of(path: Path, modified: int, size: int) -> str:
    from pydicom.filereader import read_partial  # Slow to import, and most slides are not DICOM.

    try:
        with path.open("rb") as file:
            header = read_partial(file, stop_when=lambda tag, *_: tag > 0x0020000E)
        kind = _raw_uid(header, "SOPClassUID") or _raw_uid(header.file_meta, "MediaStorageSOPClassUID")
        if kind and kind != WHOLE_SLIDE:
            return OTHER_OBJECT
        return (kind and _raw_uid(header, "SeriesInstanceUID")) or UNREADABLE
    except Exception:  # noqa: BLE001  # A damaged header fails in any way at all.
        return UNREADABLE


def _raw_uid(header: Any, keyword: str) -> str:
    """Read a UID without pydicom's validation, whose warnings would quote it in the caller's program."""
    value = getattr(header.get_item(keyword), "value", None) or ""
    return (value.decode() if isinstance(value, bytes) else str(value)).strip("\0 ")
