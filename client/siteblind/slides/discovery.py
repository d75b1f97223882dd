"""Finds the slides among the paths that a user gives."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from siteblind._util.files import real_path
from siteblind.errors import SiteblindError
from siteblind.slides.dicom.series import UNREADABLE, series_in
from siteblind.slides.identity import slide_files

SLIDE_SUFFIXES = (".svs", ".ndpi", ".vms", ".vmu", ".scn", ".mrxs", ".bif", ".svslide", ".czi", ".avs")
TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".qptiff")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".jp2", ".j2k", ".jpx")
UNSUPPORTED_SUFFIXES = (
    *(".isyntax", ".i2syntax", ".vsi", ".kfb", ".sdpc", ".nd2", ".lif", ".tmap", ".mdsx", ".zyp", ".tron", ".ibl"),
    *(".csp", ".dmetrix", ".zvi", ".oir", ".ims", ".zarr", ".jxl", ".avif", ".heic"),
)
"""These are listed so that such slides fail with a message, and are not passed over."""
LONGEST_NAME_BYTES = 200
SYSTEM_FOLDERS = ("lost+found", "System Volume Information", "$RECYCLE.BIN")


def find_slides(paths: Iterable[Path], is_left_out: Callable[[Path], bool] = lambda path: False) -> list[Path]:
    """Return each slide once, searching folders to any depth. A DICOM series is one slide.

    A folder or link that cannot be read is returned as if it were a slide, so that it fails with a message of its own.
    """
    slides: dict[Path, Path] = {}
    for path in paths:
        if not os.path.lexists(path):
            raise SiteblindError(f"{path} does not exist; check the path.")
        found = list(_search(path, is_left_out, set())) if _is_folder(path) else [path]
        if not found:
            raise SiteblindError(f"{path} holds no slides; give a slide file, or a folder that has some.")
        for slide in found:
            slides.setdefault(real_path(slide_files(slide)[0]), slide)
    return list(slides.values())


def slide_name(path: Path, scene: int | None = None) -> str:
    is_uid = path.suffix[1:].isdigit()
    name = real_path(path).name if os.path.isdir(path) else path.name if is_uid else path.stem
    # File names need not be valid Unicode; JSON must be.
    return name.encode(errors="replace")[:LONGEST_NAME_BYTES].decode(errors="ignore") + (
        f"-scene{scene}" if scene else ""
    )


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and path.suffix.lower() != ".zarr"  # That is one slide.


def _search(folder: Path, is_left_out: Callable[[Path], bool], visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() in visited:  # Links can form a loop.
        return
    visited.add(folder.resolve())
    try:
        series, paths = series_in(folder), sorted(folder.iterdir())
    except OSError:
        yield from [folder] * (folder.name not in SYSTEM_FOLDERS)
        return
    if len(series.keys() - {UNREADABLE}) > 1:
        yield from (file for key, files in series.items() for file in (files if key == UNREADABLE else files[:1]))
    elif series:
        yield folder
    dicom = {file for files in series.values() for file in files}
    # The JPEG files beside a Hamamatsu index file are its pieces, and its overview.
    owners = tuple(path.stem for path in paths if path.suffix.lower() in (".vms", ".vmu"))
    for path in paths:
        suffix = path.suffix.lower()
        if path.name.startswith(".") or is_left_out(path):
            continue
        if _is_folder(path):
            yield from _search(path, is_left_out, visited)
        elif path not in dicom and (
            suffix in SLIDE_SUFFIXES + TIFF_SUFFIXES + UNSUPPORTED_SUFFIXES
            or (suffix in PICTURE_SUFFIXES and not path.name.startswith(owners))
        ):
            yield path
