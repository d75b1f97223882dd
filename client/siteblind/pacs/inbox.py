"""Received instances, kept until their result is delivered. A file's name says whose it is."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from siteblind.files import sync

UID = r"[0-9][0-9.]{0,63}"
NAME = re.compile(rf"({UID})_({UID})_(.+)\.dcm")


@dataclass(frozen=True)
class Instance:
    path: Path
    uid: str
    sender: str
    received: float

    def remove(self) -> None:
        """Unless it has been sent again since it was listed."""
        with suppress(FileNotFoundError):
            if self.path.stat().st_mtime == self.received:
                self.path.unlink()


class Inbox:
    """One flat folder, so that no worker can remove a folder that another is filling."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, file: Path, series: str, instance: str, sender: str) -> None:
        """Returns once the file would survive a power cut."""
        sync(file)
        file.replace(self._path(series, instance, sender))
        sync(self._folder)

    def by_series(self) -> dict[str, list[Instance]]:
        """Oldest first."""
        found = defaultdict(list)
        with os.scandir(self._folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if name := NAME.fullmatch(entry.name):
                        found[name[1]].append(Instance(Path(entry), name[2], unquote(name[3]), entry.stat().st_mtime))
        ordered = {series: sorted(own, key=lambda each: (each.received, each.uid)) for series, own in found.items()}
        return dict(sorted(ordered.items(), key=lambda entry: entry[1][-1].received))

    def file_of(self, series: str, instance: str, senders: Iterable[str]) -> Path | None:
        """Another hospital may have sent the same UIDs under another patient's name."""
        files = (self._path(series, instance, sender) for sender in senders)
        return max(filter(Path.exists, files), key=os.path.getmtime, default=None)

    def _path(self, series: str, instance: str, sender: str) -> Path:
        return self._folder / f"{series}_{instance}_{quote(sender, safe='')}.dcm"


def is_uid(text: object) -> bool:
    """Strict enough for a file name and a URL, and no stricter: scanners do write leading zeros."""
    return isinstance(text, str) and re.fullmatch(UID, text) is not None
