"""Atomic writes, locks and digests."""

import ctypes
import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

CLOSE_ON_EXEC = 1
WHOLE_BYTES, END_BYTES, SAMPLES, SAMPLE_BYTES = 8 * 2**20, 2**18, 64, 2**14


@contextmanager
def atomic_files(*targets: Path, aside: Path | None = None) -> Iterator[list[Path]]:
    """Yield temporary paths to write, in `aside` or else beside the last target, then move them onto `targets`.

    The last target vouches for the others: whenever it exists, they are whole and belong to it.
    """
    with temporary_paths(aside or targets[-1].parent, len(targets)) as staged:
        yield staged
        for path in staged:
            sync(path)
        if len(targets) > 1:
            targets[-1].unlink(missing_ok=True)
        for path, target in zip(staged, targets, strict=True):
            path.replace(target)


@contextmanager
def temporary_paths(folder: Path, count: int) -> Iterator[list[Path]]:
    """Yield names for files or folders that last as long as the block. After a kill, `sweep_parts` removes them."""
    paths = [folder / f".{uuid4().hex}.part" for _ in range(count)]
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder, fcntl.LOCK_SH):
        try:
            yield paths
        finally:
            for path in paths:
                _remove(path)


@contextmanager
def temporary_folder(parent: Path) -> Iterator[Path]:
    """Yield an empty folder, after clearing those that killed runs left in `parent`."""
    parent.mkdir(parents=True, exist_ok=True)
    sweep_parts(parent)
    with temporary_paths(parent, 1) as (folder,):
        folder.mkdir()
        yield folder


def sweep_parts(folder: Path) -> None:
    """Remove the temporary files of a run that was killed, unless another run is writing."""
    with _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB) as is_ours:
        for path in folder.glob(f".{'[0-9a-f]' * 32}.part") if is_ours else ():
            _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Return once a file's content, or a folder's list of names, would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _locked(folder: Path, kind: int) -> Iterator[bool]:
    """Lock the folder and yield whether that worked. Some network file systems have no locks."""
    descriptor, is_held = os.open(folder, os.O_RDONLY), False
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, kind)
            is_held = True
        yield is_held
    finally:
        os.close(descriptor)


@contextmanager
def exclusive(path: Path, before_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Keep other threads and processes out of the block, by a lock file that exists only meanwhile."""
    while True:
        with path.open("a") as file:
            with suppress(OSError):  # Some network file systems have no locks.
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    before_waiting()
                    fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file.fileno()).st_nlink:  # Otherwise its last holder has removed it.
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return


def write_text(path: Path, text: str) -> None:
    with atomic_files(path) as (staged,):
        staged.write_text(text, encoding="utf-8")


def memory_file() -> int:
    """Open a file that exists only in Linux's memory, and return its descriptor.

    This asks the C library, because Pythons that are built for old systems, as conda's is, lack `os.memfd_create`.
    """
    if (descriptor := ctypes.CDLL(None, use_errno=True).memfd_create(b"siteblind", CLOSE_ON_EXEC)) < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return int(descriptor)


def real_path(path: Path) -> Path:
    """Follow the links in a path. Unlike `Path.resolve`, this does not fail on a loop of them."""
    return Path(os.path.realpath(path))


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sampled_digest(path: Path) -> str:
    """Return a digest of a small file, or of the size, the ends and evenly spread parts of a large one."""
    if not path.is_file():
        raise FileNotFoundError
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        spread = [(size * index // SAMPLES, SAMPLE_BYTES) for index in range(1, SAMPLES)]
        parts = [(0, size)] if size <= WHOLE_BYTES else [(0, END_BYTES), *spread, (size - END_BYTES, END_BYTES)]
        sample = b"".join(os.pread(file.fileno(), length, start) for start, length in parts)
    return f"{size}-{hashlib.sha256(sample).hexdigest()}"


def contents_digest(path: Path) -> str:
    """Return a short digest of a file, or of all the files in a folder."""
    return short_digest(*map(file_sha256, sorted(path.iterdir()) if path.is_dir() else [path]))


def short_digest(*parts: object) -> str:
    """Return a digest of plain values that is the same in every process."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
