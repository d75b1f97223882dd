"""Finds the slides among the paths that a user gives."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from siteblind.errors import SiteblindError
from siteblind.slides.dicom_folder import dicom_files

SLIDE_SUFFIXES = (".svs", ".tif", ".tiff", ".ndpi", ".vms", ".vmu", ".scn", ".mrxs", ".bif", ".svslide", ".czi")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
HEATMAP_SUFFIX = ".heatmap.png"


def find_slides(paths: Iterable[Path]) -> list[Path]:
    """Each slide once. Folders are searched to any depth; a folder of DICOM files is itself a slide."""
    slides: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise SiteblindError(f"{path} does not exist; check the path.")
        found = list(_search(path, set())) if path.is_dir() else [path]
        if not found:
            raise SiteblindError(f"{path} holds no slides; give a slide file, or a folder that has some.")
        for slide in found:
            slides.setdefault(slide.resolve(), slide)
    return list(slides.values())


def slide_name(path: Path) -> str:
    name = path.resolve().name if path.is_dir() else path.stem
    return name.encode(errors="replace").decode()  # File names need not be valid Unicode; JSON must be.


def _search(folder: Path, visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() in visited:  # Links can form a loop.
        return
    visited.add(folder.resolve())
    if dicom_files(folder):
        yield folder
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name.endswith(HEATMAP_SUFFIX):
            continue
        if path.is_dir():
            yield from _search(path, visited)
        elif path.suffix.lower() in SLIDE_SUFFIXES + PICTURE_SUFFIXES:
            yield path
