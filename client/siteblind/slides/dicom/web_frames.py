"""The frames of an instance in a PACS, fetched many to a request and only where they will be read.

Orthanc loads the whole instance to answer any request about it, so the requests are few and large.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from cachetools import LRUCache, cached
from pydicom.uid import HTJ2K, JPEG2000, UID, JPEGBaseline8Bit

from siteblind.slides.dicom.headers import frame_count
from siteblind.slides.dicom.level import REDUCIBLE
from siteblind.slides.dicom.location import WebSeries
from siteblind.slides.dicom.web_client import FetchedFrames
from siteblind.slides.dicom.web_copy import WebCopy

LIST_CHARACTERS = 14_000
"""Orthanc reads 16 KiB of a request, headers included."""
BYTES_PER_REQUEST = 64 * 2**20
LOSSY, LOSSY_RATIO = (JPEGBaseline8Bit, JPEG2000, HTJ2K), 8
KEPT_BYTES = 128 * 2**20


@dataclass(eq=False)
class _Request:
    indices: set[int] = field(default_factory=set)
    characters: int = 0


class _Answer(NamedTuple):
    by_index: dict[int, bytes]
    fetched: FetchedFrames


class WebFrames:
    """`syntax` is presumed until a frame has been read, and is then what the PACS stated."""

    def __init__(self, series: WebSeries, header: Any, syntax: UID) -> None:
        self.header, self.syntax = header, syntax
        self._fetch, self._copy = partial(_fetch, series, header), WebCopy(series, header)
        frame_bytes = 3 * header.Rows * header.Columns / (LOSSY_RATIO if syntax in LOSSY else 1)
        self._most_frames = BYTES_PER_REQUEST / frame_bytes
        self._last, self._unanswered = _Request(), set[_Request]()
        self._requests_of = defaultdict[int, list[_Request]](list)
        self._kept: LRUCache[_Request, _Answer] = LRUCache(KEPT_BYTES, _weight)
        self._answer = cached(self._kept, lambda request: request, condition=threading.Condition())(self._fetch)

    def expect(self, indices: Iterable[int]) -> None:
        """Add frames to the requests, in about the order of reading. A frame may be announced again for later."""
        for index in indices:
            is_full = self._last.characters >= LIST_CHARACTERS or len(self._last.indices) >= self._most_frames
            if is_full or self._last not in self._unanswered:
                self._last = _Request()
                self._unanswered.add(self._last)
            if index not in self._last.indices:
                self._last.indices.add(index)
                self._last.characters += len(f"{index + 1},")
                self._requests_of[index].append(self._last)

    def read_frame(self, index: int) -> bytes:
        request = max(self._requests_of.get(index, ()), key=self._readiness, default=None)
        if request not in self._kept and (copy := self._copy.in_place_of(len(self._unanswered))):
            return copy.read_frame(index)
        answer = self._answer(request) if request else self._fetch(_Request({index}))
        self.syntax = answer.fetched.syntax
        if request in self._unanswered:
            self._copy.observe(answer.fetched)
            self._unanswered.discard(request)
        return answer.by_index[index]

    def close(self) -> None:
        self._copy.close()

    def _readiness(self, request: _Request) -> tuple[bool, bool]:
        """An answer at hand is best, and then one that has yet to come anyway."""
        return request in self._kept, request in self._unanswered


def web_frames(series: WebSeries) -> list[WebFrames]:
    """Open each instance. Only frames tell the encoding, so the smallest instance is asked for those like it."""
    presumed, opened = dict[str, UID](), dict[int, WebFrames]()
    for header in sorted(series.headers, key=lambda header: frame_count([header])):
        kind = f"{header.PhotometricInterpretation} {header.get('LossyImageCompressionMethod')}"
        syntax = presumed.get(kind) or _fetch(series, header, _Request({0})).fetched.syntax
        if syntax in REDUCIBLE:  # Presuming any other could have a level decoded at full size for nothing.
            presumed[kind] = syntax
        opened[id(header)] = WebFrames(series, header, syntax)
    return [opened[id(header)] for header in series.headers]


def _fetch(series: WebSeries, header: Any, request: _Request) -> _Answer:
    indices = sorted(request.indices)
    fetched = series.pacs.frames(series.study, series.uid, header.SOPInstanceUID, [index + 1 for index in indices])
    return _Answer(dict(zip(indices, fetched.frames, strict=True)), fetched)


def _weight(answer: _Answer) -> int:
    """Give an answer's size in the cache. It is capped, or a large one would be fetched again for each frame."""
    return min(sum(map(len, answer.fetched.frames)), KEPT_BYTES // 2)
