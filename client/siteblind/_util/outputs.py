"""The one rule for what commands write: each replaces only what it wrote itself, and never an input."""

import logging
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from siteblind._util.files import atomic_files, exclusive, sampled_digest, short_digest, sweep_parts, sync, write_text
from siteblind.errors import OutputError

log = logging.getLogger(__name__)

LEDGER_HEADER = "siteblind outputs, format 1"


class Output:
    """The files that one command writes into one folder, named by their paths within it.

    A hidden ledger there has a line for each: digests of its name and its content, and a note. A file that someone
    has edited no longer matches, and so is theirs. For a file without a line, as from a release that kept no ledger,
    `recognise` decides.
    """

    def __init__(
        self,
        folder: Path,
        command: str,
        inputs: Iterable[Path | None] = (),
        recognise: Callable[[Path], bool] = lambda path: False,
    ) -> None:
        self.folder, self._command, self._recognise = folder, command, recognise
        self._inputs = {_inode(path) for path in inputs if path and path.exists()}
        self._ledger = folder / f".siteblind-{command}"
        self._entries, self._written = self._read(), dict[str, dict[str, str]]()

    def note_of(self, name: str) -> str | None:
        """Return the note that a file was written with, or None unless the ledger vouches for it."""
        known, path = self._entries.get(short_digest(name)), self.folder / name
        return known.get(_content_digest(path)) if known and path.is_file() else None

    def owns(self, name: str) -> bool:
        if not (path := self.folder / name).is_file() or _inode(path) in self._inputs:
            return False
        return self.note_of(name) is not None if short_digest(name) in self._entries else self._recognise(path)

    def require(self, names: Iterable[str]) -> None:
        """Raise now what writing these files would raise after long work, and change nothing."""
        existing = next(each for each in (self.folder, *self.folder.absolute().parents) if each.exists())
        tempfile.TemporaryFile(dir=existing).close()
        for name in names:
            if (path := self.folder / name).exists() and _inode(path) in self._inputs:
                raise OutputError(f"Writing {path} would replace an input; choose another `out=`.")
            if os.path.lexists(path) and not self.owns(name):
                raise OutputError(
                    f"{path} is not as `siteblind {self._command}` wrote it, and would be lost; move it, "
                    "or choose another `out=`."
                )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs of the command out of the folder, and clear what a killed one left."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = self._ledger.with_suffix(".lock")
        with exclusive(lock, lambda: log.info("Waiting for another run that writes to %s.", self.folder)):
            sweep_parts(self.folder)
            self._entries, self._written = self._read(), {}
            yield
            if self._written:  # Earlier contents are forgotten, so that the ledger does not grow with each run.
                write_text(self._ledger, LEDGER_HEADER + _lines(self._entries | self._written))

    @contextmanager
    def replacing(self, *names: str, stale: Sequence[str] = (), note: str = "") -> Iterator[list[Path]]:
        """Yield paths to write, as `atomic_files` does. The `stale` files go if they are ours. Hold the lock."""
        self.require(names)
        for name in names:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        with atomic_files(*(self.folder / name for name in names), aside=self.folder) as staged:
            yield staged
            self.require(names)  # The writing may have taken long.
            self.record(dict(zip(names, staged, strict=True)), note)
            self.remove(name for name in stale if name not in names)

    def record(self, files: Mapping[str, Path], note: str = "") -> None:
        """Enter files before they get their names, so that a kill leaves both them and their forerunners ours."""
        new = {short_digest(name): {_content_digest(path): note} for name, path in files.items()}
        old = {
            key: {_content_digest(self.folder / name): ""}
            for name in files
            if (key := short_digest(name)) not in self._entries and self.owns(name)
        }
        with self._ledger.open("a") as ledger:
            ledger.write(("" if ledger.tell() else LEDGER_HEADER) + _lines(old) + _lines(new))
        sync(self._ledger)
        self._written |= new
        for key, contents in new.items():
            self._entries[key] |= contents

    def remove(self, names: Iterable[str]) -> None:
        for name in filter(self.owns, names):
            (self.folder / name).unlink()

    def write(self, contents: Mapping[str, bytes], stale: Sequence[str] = ()) -> None:
        """Take the lock, and write these files at once. The last vouches for the others."""
        self.require(contents)
        with self.locked(), self.replacing(*contents, stale=stale) as staged:
            for path, content in zip(staged, contents.values(), strict=True):
                path.write_bytes(content)

    def _read(self) -> defaultdict[str, dict[str, str]]:
        entries = defaultdict[str, dict[str, str]](dict)
        for line in self._ledger.read_text(errors="replace").splitlines()[1:] if self._ledger.is_file() else ():
            if len(fields := line.split("\t")) == 3:  # Otherwise a kill has cut it short.
                entries[fields[0]][fields[1]] = fields[2]
        return entries


def starts_with(path: Path, start: str) -> bool:
    with path.open("rb") as file:
        return file.read(len(start)) == start.encode()


def _lines(entries: Mapping[str, Mapping[str, str]]) -> str:
    return "".join(f"\n{key}\t{content}\t{note}" for key in sorted(entries) for content, note in entries[key].items())


def _content_digest(path: Path) -> str:
    return short_digest(sampled_digest(path))


def _inode(path: Path) -> tuple[int, int]:
    return (found := path.stat()).st_dev, found.st_ino
