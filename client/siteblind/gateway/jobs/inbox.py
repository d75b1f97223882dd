"""Received instances, kept until their result is delivered. A file's name says whose it is."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from siteblind._util.files import sync

UID = r"[0-9][0-9.]{0,63}"
NAME = re.compile(rf"({UID})_({UID})_(.+)\.dcm")


@dataclass(frozen=True)
class Instance:
    path: Path
    uid: str
    sender: str
    received: float

    def remove(self) -> None:
        """Delete the file, unless it has been sent again since it was listed."""
        with suppress(FileNotFoundError):
            if self.path.stat().st_mtime == self.received:
                self.path.unlink()


class Inbox:
    """The inbox is one flat folder, so that no worker can remove a subfolder that another is filling."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, file: Path, series: str, instance: str, sender: str) -> None:
        """Move a received file into the inbox, and return once it would survive a power cut."""
        sync(file)
        file.replace(self._path(series, instance, sender))
        sync(self._folder)

    def by_series(self) -> dict[str, list[Instance]]:
        """Return the instances of each series, the oldest first."""
        found = defaultdict(list)
        with os.scandir(self._folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if name := NAME.fullmatch(entry.name):
                        found[name[1]].append(Instance(Path(entry), name[2], unquote(name[3]), entry.stat().st_mtime))
        ordered = {series: sorted(own, key=lambda each: (each.received, each.uid)) for series, own in found.items()}
        return dict(sorted(ordered.items(), key=lambda entry: entry[1][-1].received))

    def file_of(self, series: str, instance: str, senders: Iterable[str]) -> Path | None:
        """Find an instance from these senders only, as another hospital may use the same UIDs for another patient."""
        files = (self._path(series, instance, sender) for sender in senders)
        return max(filter(Path.exists, files), key=os.path.getmtime, default=None)

    def _path(self, series: str, instance: str, sender: str) -> Path:
        return self._folder / f"{series}_{instance}_{quote(sender, safe='')}.dcm"


def is_uid(text: object) -> bool:
    """Tell whether this is safe in a file name and a URL. Leading zeros pass, because scanners write them."""
    return isinstance(text, str) and re.fullmatch(UID, text) is not None
