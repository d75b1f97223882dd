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

LIST_CHARACTERS = 14_000
"""Orthanc reads 16 KiB of a request, headers included."""
BYTES_PER_REQUEST = 64 * 2**20
LOSSY, LOSSY_RATIO = (JPEGBaseline8Bit, JPEG2000, HTJ2K), 8
KEPT_BYTES = 128 * 2**20


@dataclass(eq=False)
class _Request:
    indices: set[int] = field(default_factory=set)
    characters: int = 0
    was_answered: bool = False


class _Answer(NamedTuple):
    frames: dict[int, bytes]
    syntax: UID


class WebFrames:
    """`syntax` is presumed until a frame has been read, and is then what the PACS stated."""

    def __init__(self, series: WebSeries, header: Any, syntax: UID) -> None:
        self.header, self.syntax = header, syntax
        self._fetch = partial(_fetch, series, str(header.SOPInstanceUID))
        self._most_frames = (
            BYTES_PER_REQUEST * (LOSSY_RATIO if syntax in LOSSY else 1) / (3 * header.Rows * header.Columns)
        )
        self._last, self._requests_of = _Request(), defaultdict[int, list[_Request]](list)
        self._kept: LRUCache[_Request, _Answer] = LRUCache(KEPT_BYTES, _weight)
        self._answer = cached(self._kept, lambda request: request, condition=threading.Condition())(self._fetch)

    def expect(self, indices: Iterable[int]) -> None:
        """Add frames to the requests, in about the order of reading. A frame may be announced again for later."""
        for index in indices:
            last = self._last
            if last.was_answered or last.characters >= LIST_CHARACTERS or len(last.indices) >= self._most_frames:
                last = self._last = _Request()
            if index not in last.indices:
                last.indices.add(index)
                last.characters += len(f"{index + 1},")
                self._requests_of[index].append(last)

    def read_frame(self, index: int) -> bytes:
        if requests := self._requests_of.get(index):
            # An answer at hand is best, and then one that has yet to come anyway.
            answer = self._answer(min(requests, key=lambda each: (each not in self._kept, each.was_answered)))
        else:
            answer = self._fetch(_Request({index}))
        self.syntax = answer.syntax
        return answer.frames[index]


def web_frames(series: WebSeries) -> list[WebFrames]:
    """Open each instance. Only frames tell the encoding, so the smallest instance is asked for those like it."""
    presumed, syntaxes = dict[str, UID](), dict[str, UID]()
    for header in sorted(series.headers, key=lambda header: frame_count([header])):
        kind, uid = (
            f"{header.PhotometricInterpretation} {header.get('LossyImageCompressionMethod')}",
            header.SOPInstanceUID,
        )
        syntaxes[uid] = presumed.get(kind) or _fetch(series, uid, _Request({0})).syntax
        if syntaxes[uid] in REDUCIBLE:  # Presuming any other could have a level decoded at full size for nothing.
            presumed[kind] = syntaxes[uid]
    return [WebFrames(series, header, syntaxes[header.SOPInstanceUID]) for header in series.headers]


def _fetch(series: WebSeries, instance: str, request: _Request) -> _Answer:
    indices = sorted(request.indices)
    frames, syntax = series.pacs.frames(series.study, series.uid, instance, [index + 1 for index in indices])
    request.was_answered = True
    return _Answer(dict(zip(indices, frames, strict=True)), syntax)


def _weight(answer: _Answer) -> int:
    """Give an answer's size in the cache. It is capped, or a large one would be fetched again for each frame."""
    return min(sum(map(len, answer.frames.values())), KEPT_BYTES // 2)
