"""A temporary copy of a whole instance, for a PACS that loads all of it to answer any request for frames.

Orthanc does that, so the time to fetch a level by frames grows with the square of its size.
"""

import shutil
import tempfile
import threading
from contextlib import ExitStack, closing, suppress
from typing import Any, BinaryIO, cast

from pydicom.uid import UID

from siteblind.errors import PacsError, SiteblindError
from siteblind.slides.dicom.file_frames import FileFrames
from siteblind.slides.dicom.headers import frame_count
from siteblind.slides.dicom.location import Scratch, WebSeries
from siteblind.slides.dicom.web_client import CHUNK_BYTES, FetchedFrames, file_start
from siteblind.slides.source import decoding

LEAST_GAIN = 1.5
MOST_S = 300
"""The tiler is silent while it copies, and must not be taken for hung."""


class WebCopy:
    def __init__(self, series: WebSeries, header: Any) -> None:
        self._series, self._header, self._scratch = series, header, series.scratch
        self._frames: FileFrames | None = None
        self._identity: tuple[object, ...] = ()
        self._request_s, self._whole_s, self._whole_bytes = 0.0, 0.0, 0.0
        self._lock, self._files = threading.Lock(), ExitStack()

    def observe(self, fetched: FetchedFrames) -> None:
        """Estimate from an answer what another would cost, and what the whole instance would."""
        self._identity = _identity(self._header, fetched.syntax)
        times = frame_count([self._header]) / len(fetched.frames)
        self._whole_bytes = times * sum(map(len, fetched.frames))
        self._whole_s = fetched.waited_s + times * fetched.received_s
        self._request_s = fetched.waited_s + fetched.received_s

    def in_place_of(self, requests: int) -> FileFrames | None:
        """Return the copy, which is made now if that is clearly quicker than this many requests. It is tried once."""
        with self._lock:
            is_quicker = self._whole_s < MOST_S and LEAST_GAIN * self._whole_s < requests * self._request_s
            if (scratch := self._scratch) and is_quicker and _room(scratch) > self._whole_bytes:
                self._scratch = None
                with suppress(SiteblindError), decoding(None):  # Whatever fails, the frames can still be asked for.
                    self._frames = self._copied(scratch)
            return self._frames

    def close(self) -> None:
        self._files.close()

    def _copied(self, scratch: Scratch) -> FileFrames:
        series, uid = self._series, self._header.SOPInstanceUID
        with ExitStack() as stack, closing(series.pacs.instance(series.study, series.uid, uid)) as chunks:
            file = cast(BinaryIO, stack.enter_context(tempfile.TemporaryFile(dir=scratch.folder)))  # No kill leaves it.
            for chunk in chunks:
                if _room(scratch) < len(chunk):
                    raise SiteblindError("There is no room for a copy.")
                file.write(chunk)
            file.seek(0)
            file.seek(file_start(file.read(CHUNK_BYTES)))
            frames = FileFrames(file)
            if _identity(frames.header, frames.syntax) != self._identity:
                raise PacsError("The PACS sent another instance, or has encoded it anew.")
            self._files = stack.pop_all()
            return frames


def _identity(header: Any, syntax: UID) -> tuple[object, ...]:
    encoding = syntax if syntax.is_encapsulated else None
    return header.SOPInstanceUID, frame_count([header]), header.PhotometricInterpretation, encoding


def _room(scratch: Scratch) -> float:
    return shutil.disk_usage(scratch.folder).free - scratch.least_free_bytes
