"""Storage commitment: our copy of a delivered object is kept until the PACS takes responsibility for it."""

import logging
import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydicom import Dataset, dcmread
from pydicom.uid import generate_uid
from pynetdicom import evt

from siteblind._util.files import atomic_files, sync
from siteblind.errors import PacsError, PacsOutageError
from siteblind.gateway.association import accepts, associated
from siteblind.gateway.config import Config
from siteblind.gateway.reports.delivery import deliver, plain_contexts

log = logging.getLogger(__name__)

STORAGE_COMMITMENT, ITS_INSTANCE = "1.2.840.10008.1.20.1", "1.2.840.10008.1.20.1.1"
ASK_AGAIN_S, AT_ONCE = 3600, 100
FAILED = 0
"""A copy gets this modification time when the PACS says that it lacks the object."""


class Commitments:
    """Each copy is a file in `folder`, so that any worker can take the PACS's answer, at any later time."""

    def __init__(self, config: Config, folder: Path) -> None:
        self._config, self._folder = config, folder

    def request(self, name: str, files: Sequence[Path]) -> None:
        """Ask a PACS to commit to objects that it has just stored, if it offers that and can call back."""
        pacs, own = self._config.pacs[name], self._config.dicom
        if not (pacs.dicom and pacs.commitment and own.port):
            return
        handlers = [(evt.EVT_N_EVENT_REPORT, self.take_answer)]
        with associated(pacs, own.ae_title, plain_contexts([STORAGE_COMMITMENT]), evt_handlers=handlers) as association:
            if not accepts(association, STORAGE_COMMITMENT):
                return
            question = Dataset()
            question.TransactionUID, question.ReferencedSOPSequence = (
                generate_uid(None),
                [self._keep(name, each) for each in files],
            )
            sync(self._folder)
            with suppress(RuntimeError):  # The association has ended. Copies without an answer are asked about again.
                association.send_n_action(question, 1, STORAGE_COMMITMENT, ITS_INSTANCE)

    def take_answer(self, event: Any) -> tuple[int, None]:
        """Handle an N-EVENT-REPORT. A PACS can answer only for its own objects."""
        name, answer = self._config.pacs_of_sender.get(event.assoc.remote["ae_title"], ""), event.event_information
        for item in answer.get("ReferencedSOPSequence") or ():
            self._path(name, item.ReferencedSOPInstanceUID).unlink(missing_ok=True)
        for item in answer.get("FailedSOPSequence") or ():
            with suppress(FileNotFoundError):
                os.utime(self._path(name, item.ReferencedSOPInstanceUID), (FAILED, FAILED))
                log.warning("%s does not commit to %s, which will be sent again.", name, item.ReferencedSOPInstanceUID)
        return 0, None

    def count(self) -> int:
        return sum(1 for _ in self._folder.glob("*.dcm"))

    def follow_up(self) -> None:
        """Send again what a PACS has lost, and ask again about what it has not answered for."""
        for name, pacs in self._config.pacs.items():
            try:
                times = {path: path.stat().st_mtime for path in self._folder.glob(f"{quote(name, safe='')}@*.dcm")}
                due = [path for path in sorted(times, key=times.__getitem__) if times[path] < time.time() - ASK_AGAIN_S]
                for path in due[:AT_ONCE]:
                    if times[path] == FAILED:
                        deliver([dcmread(path)], pacs, self._config.dicom.ae_title)
                    os.utime(path)
                if due:
                    self.request(name, due[:AT_ONCE])
            except FileNotFoundError, PacsOutageError:  # An answer has just come, or the next round will do.
                continue
            except PacsError as error:
                log.warning("%s: %s", name, error)

    def _keep(self, name: str, file: Path) -> Dataset:
        header, reference = dcmread(file, stop_before_pixels=True), Dataset()
        reference.ReferencedSOPClassUID, reference.ReferencedSOPInstanceUID = header.SOPClassUID, header.SOPInstanceUID
        if file != (copy := self._path(name, header.SOPInstanceUID)):
            with atomic_files(copy) as (staged,):
                shutil.copyfile(file, staged)
        return reference

    def _path(self, name: str, instance: str) -> Path:
        return self._folder / f"{quote(name, safe='')}@{quote(instance, safe='')}.dcm"
