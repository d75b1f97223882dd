"""Tells which files make up a slide, whether two slides are the same, and whether one has changed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from siteblind._util.files import real_path, sampled_digest, short_digest
from siteblind.errors import SlideError
from siteblind.slides.dicom.location import Location
from siteblind.slides.dicom.series import is_dicom, series_files
from siteblind.slides.tiff.ome import companion_files


def slide_files(path: Path) -> list[Path]:
    try:
        return series_files(path) if path.is_dir() or is_dicom(path) else companion_files(path)
    except SlideError, OSError:
        return [path]


def slide_stamp(path: Path) -> str:
    """Return a digest of the sizes and times of the slide's files."""
    return short_digest(*((found.st_size, found.st_mtime_ns) for found in _stats(path)))


def content_id(path: Path) -> str | None:
    """Return a digest of the slide's content that survives a move or a copy, or None if it cannot be read.

    A large file is sampled. Its ends hold the table of its tiles' sizes, which changes with almost any pixel.
    """
    try:
        return short_digest(*sorted(map(sampled_digest, _all_files(path))))
    except OSError:
        return None


def slide_ids(slide: Location) -> dict[str, Any]:
    """Return the digests by which a result knows its slide, under their names in a record's provenance."""
    if not isinstance(slide, Path):
        return {"source_id": short_digest(slide.uid)}
    source_id = short_digest(str(real_path(slide)))
    return {"source_id": source_id, "content_id": content_id(slide), "files_id": slide_stamp(slide)}


@contextmanager
def unchanged(slide: Location) -> Iterator[None]:
    """Fail if the slide's files change during the block, whatever else that has caused."""

    def state() -> list[tuple[int, ...]]:
        files = _stats(slide) if isinstance(slide, Path) else []  # The gateway replaces files, and never rewrites one.
        return [(found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns) for found in files]

    before = state()
    try:
        yield
    finally:
        if state() != before:
            raise SlideError("It changed while it was read; score it again once it is whole.")


def _all_files(path: Path) -> list[Path]:
    return [*slide_files(path), *(sorted(path.with_suffix("").glob("*")) if path.suffix.lower() == ".mrxs" else ())]


def _stats(path: Path) -> list[os.stat_result]:
    with suppress(OSError):
        return [file.stat() for file in _all_files(path) if file.exists()]
    return []
