"""The cache of what is slow to build, such as exported graphs and the trials of engines."""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import platformdirs

from siteblind._util.files import exclusive, temporary_folder

SIZES_FILE = ".sizes.json"


def cache_root() -> Path:
    return Path(os.environ.get("SITEBLIND_CACHE") or platformdirs.user_cache_path("siteblind")).absolute()


def cache_scratch() -> AbstractContextManager[Path]:
    """Give a folder for large temporary files. What a killed run left there is cleared by the next."""
    return temporary_folder(cache_root() / "scratch")


def cached_folder(kind: str, key: str, build: Callable[[Path], None]) -> Path:
    """Return the cache folder for `key`, having `build` fill it if it is new or damaged. It appears only whole."""
    if whole := whole_cached_folder(kind, key):
        return whole
    folder = cache_root() / kind / key
    folder.parent.mkdir(parents=True, exist_ok=True)
    with exclusive(folder.with_name(f".{key}.lock")):
        if not whole_cached_folder(kind, key):  # Otherwise another process has just built it.
            _build(folder, build)
    return folder


def whole_cached_folder(kind: str, key: str) -> Path | None:
    """Return the cache folder for `key` if it exists, and each of its files has the size that it was built with."""
    folder = cache_root() / kind / key
    if not (folder / SIZES_FILE).exists():  # A graph that 0.2.1 cached may be the only copy of a local encoder.
        return folder if kind == "backbones" and folder.is_dir() else None
    try:
        sizes = json.loads((folder / SIZES_FILE).read_bytes())
        return folder if all((folder / name).stat().st_size == size for name, size in sizes.items()) else None
    except FileNotFoundError, NotADirectoryError, ValueError:
        return None


def _build(folder: Path, build: Callable[[Path], None]) -> None:
    staged = folder.with_name(f".part-{folder.name}")
    shutil.rmtree(staged, ignore_errors=True)  # A run that was killed left this.
    staged.mkdir()
    try:
        build(staged)
        files = (Path(parent, name) for parent, _, names in os.walk(staged) for name in names)
        sizes = {str(file.relative_to(staged)): file.stat().st_size for file in files}
        (staged / SIZES_FILE).write_text(json.dumps(sizes))
        shutil.rmtree(folder, ignore_errors=True)
        staged.rename(folder)
    finally:
        shutil.rmtree(staged, ignore_errors=True)
