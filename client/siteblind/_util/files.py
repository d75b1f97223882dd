"""Atomic writes, locks and digests."""

import ctypes
import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

CLOSE_ON_EXEC = 1


@contextmanager
def atomic_files(*targets: Path) -> Iterator[list[Path]]:
    """Yield temporary paths to write, then move them onto `targets`.

    The last target vouches for the others: whenever it exists, they are whole and belong to it.
    """
    folder = targets[-1].parent
    staged = [folder / f".{uuid4().hex}.part" for _ in targets]
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder, fcntl.LOCK_SH):
        try:
            yield staged
            for path in staged:
                sync(path)
            if len(targets) > 1:
                targets[-1].unlink(missing_ok=True)
            for path, target in zip(staged, targets, strict=True):
                path.replace(target)
        finally:
            for path in staged:
                path.unlink(missing_ok=True)


def sweep_parts(folder: Path) -> None:
    """Remove the temporary files of a run that was killed, unless another run is writing."""
    with _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB) as is_ours:
        for path in folder.glob(f".{'[0-9a-f]' * 32}.part") if is_ours else ():
            path.unlink()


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
def exclusive(path: Path) -> Iterator[None]:
    """Keep other threads and processes out of the block, by a lock file that exists only meanwhile."""
    while True:
        with path.open("a") as file:
            with suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file.fileno()).st_nlink:  # Otherwise its last holder has removed it.
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return


def write_files(folder: Path, contents: dict[str, bytes]) -> None:
    """Write files by name, as `atomic_files` does, so the last one vouches for the others."""
    with atomic_files(*(folder / name for name in contents)) as staged:
        for path, content in zip(staged, contents.values(), strict=True):
            path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    with atomic_files(path) as (staged,):
        staged.write_text(text, encoding="utf-8")


def require_writable(folder: Path) -> None:
    """Raise now the error that writing into the folder would raise after long work, and create nothing."""
    tempfile.TemporaryFile(dir=next(each for each in (folder, *folder.absolute().parents) if each.exists())).close()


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


def contents_digest(path: Path) -> str:
    """Return a short digest of a file, or of all the files in a folder."""
    return short_digest(*map(file_sha256, sorted(path.iterdir()) if path.is_dir() else [path]))


def short_digest(*parts: object) -> str:
    """Return a digest of plain values that is the same in every process."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
