"""Finds the slides among the paths that a user gives."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from siteblind._util.files import short_digest
from siteblind.errors import SiteblindError, SlideError
from siteblind.slides.dicom.series import UNREADABLE, is_dicom, series_files, series_in

SLIDE_SUFFIXES = (".svs", ".ndpi", ".vms", ".vmu", ".scn", ".mrxs", ".bif", ".svslide", ".czi", ".avs")
TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".qptiff")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
UNSUPPORTED_SUFFIXES = (".isyntax", ".i2syntax", ".vsi", ".kfb", ".sdpc", ".nd2", ".lif")
"""These are listed so that such slides fail with a message, and are not passed over."""
GEOJSON_SUFFIXES = (".geojson", ".json")
MASK_SUFFIXES = (*GEOJSON_SUFFIXES, ".png", ".tif", ".tiff")
LONGEST_NAME_BYTES = 200


def find_slides(paths: Iterable[Path], is_left_out: Callable[[Path], bool] = lambda path: False) -> list[Path]:
    """Return each slide once, searching folders to any depth. A DICOM series is one slide."""
    slides: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise SiteblindError(f"{path} does not exist; check the path.")
        found = list(_search(path, is_left_out, set())) if path.is_dir() else [path]
        if not found:
            raise SiteblindError(f"{path} holds no slides; give a slide file, or a folder that has some.")
        for slide in found:
            slides.setdefault(slide_files(slide)[0].resolve(), slide)
    return list(slides.values())


def slide_name(path: Path) -> str:
    is_uid = path.suffix[1:].isdigit()
    name = path.resolve().name if path.is_dir() else path.name if is_uid else path.stem
    # File names need not be valid Unicode; JSON must be.
    return name.encode(errors="replace")[:LONGEST_NAME_BYTES].decode(errors="ignore")


def mask_for(masks: Path, name: str) -> Path:
    """`masks` is one file, or a folder with a file named after each slide."""
    if not masks.is_dir():
        return masks
    named = (masks / f"{name}{case(suffix)}" for suffix in MASK_SUFFIXES for case in (str.lower, str.upper))
    found = next((path for path in named if path.is_file()), None)
    if found is None:
        raise SlideError("The folder of masks has none of its name; add NAME.geojson or NAME.png.")
    return found


def slide_files(path: Path) -> list[Path]:
    try:
        return series_files(path) if path.is_dir() or is_dicom(path) else [path]
    except (SlideError, OSError):
        return [path]


def slide_stamp(path: Path) -> str:
    """Return a digest that changes whenever the slide's files do."""
    files = [*slide_files(path), *(sorted(path.with_suffix("").glob("*")) if path.suffix.lower() == ".mrxs" else ())]
    return short_digest(*((file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()))


def _search(folder: Path, is_left_out: Callable[[Path], bool], visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() in visited:  # Links can form a loop.
        return
    visited.add(folder.resolve())
    series = series_in(folder)
    if len(series.keys() - {UNREADABLE}) > 1:
        yield from (file for key, files in series.items() for file in (files if key == UNREADABLE else files[:1]))
    elif series:
        yield folder
    paths, dicom = sorted(folder.iterdir()), {file for files in series.values() for file in files}
    # The JPEG files beside a Hamamatsu index file are its pieces, and its overview.
    owners = tuple(path.stem for path in paths if path.suffix.lower() in (".vms", ".vmu"))
    for path in paths:
        suffix = path.suffix.lower()
        if path.name.startswith(".") or is_left_out(path):
            continue
        if path.is_dir():
            yield from _search(path, is_left_out, visited)
        elif path not in dicom and (
            suffix in SLIDE_SUFFIXES + TIFF_SUFFIXES + UNSUPPORTED_SUFFIXES
            or (suffix in PICTURE_SUFFIXES and not path.name.startswith(owners))
        ):
            yield path
