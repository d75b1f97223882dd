"""The features of one slide or one run of patches, kept on disk so that a killed run can resume."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from siteblind._util.files import atomic_files, sweep_parts
from siteblind.types import Floats, Integers

PARTS_FOLDER, PART_FORMAT = "parts", 2


@dataclass(frozen=True)
class Part:
    files: Integers
    """This says for each row of features which of the part's files it came from."""
    coords: Integers
    features: Floats
    confidence: Floats
    """This is the zero-shot filter's confidence in each row's label, or 1 without a filter."""
    faults: dict[int, str]
    is_other_stain: bool = False

    @classmethod
    def of_faults(cls, faults: dict[int, str]) -> Part:
        return cls(np.empty(0, np.int64), np.empty((0, 2), np.int64), np.empty(0), np.empty(0), faults)


class Parts:
    def __init__(self, out: Path) -> None:
        self._folder = out / PARTS_FOLDER
        self._folder.mkdir(parents=True, exist_ok=True)
        sweep_parts(self._folder)
        self.files, self.faults, self._starts = list[Path](), dict[int, str](), list[int]()

    def make(self, key: str, compute: Callable[[], Part]) -> tuple[Path | None, dict[int, str]]:
        """Compute and store the part, unless an earlier run did so without a fault. Threads may call this."""
        file = self._folder / f"{key}.npz"
        if file.exists():
            return file, {}
        part = compute()
        if not len(part.files):
            return None, part.faults
        file = file.with_suffix(".partial.npz") if part.faults else file
        with atomic_files(file) as (staged,), staged.open("wb") as stream:
            np.savez(
                stream,
                files=part.files,
                coords=part.coords,
                features=part.features,
                confidence=part.confidence,
                other_stain=[part.is_other_stain],
            )
        return file, part.faults

    def add(self, start: int, file: Path | None, faults: dict[int, str]) -> None:
        """`start` is the index in the cohort of the part's first file."""
        self.faults |= faults
        if file:
            self.files.append(file)
            self._starts.append(start)

    def sources(self) -> Integers:
        """Return for each row of features the index of its file in the cohort."""
        starts = zip(self.files, self._starts, strict=True)
        return np.asarray(np.concatenate([start + _read(file, "files") for file, start in starts]), np.int64)

    def column(self, name: str) -> Floats:
        return np.concatenate([_read(file, name) for file in self.files])

    def copy_features(self, target: Floats) -> None:
        done = 0
        for file in self.files:
            features = _read(file, "features")
            target[done : (done := done + len(features))] = features

    def remove_unused(self) -> None:
        for file in set(self._folder.glob(f"{'[0-9a-f]' * 16}*.npz")) - set(self.files):
            file.unlink()


def _read(file: Path, name: str) -> Floats:
    with np.load(file) as stored:
        return np.asarray(stored[name])
