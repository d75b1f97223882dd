"""The frames of an instance in a PACS, fetched many to a request and only where they will be read."""

import threading
from collections.abc import Iterable
from typing import Any

from cachetools import LRUCache, cached
from pydicom.uid import HTJ2K, JPEG2000, JPEGBaseline8Bit

from siteblind.slides.dicom.headers import frame_count
from siteblind.slides.dicom.location import WebSeries

LIST_CHARACTERS = 14_000
"""Orthanc parses the whole instance for each request, so there should be few. It reads 16 KiB of one."""
BYTES_PER_REQUEST = 64 * 2**20
LOSSY, LOSSY_RATIO = (JPEGBaseline8Bit, JPEG2000, HTJ2K), 8
KEPT_BYTES = 128 * 2**20


class WebFrames:
    def __init__(self, series: WebSeries, header: Any) -> None:
        self.header = header
        self._pacs, self._instance = series.pacs, (series.study, series.uid, str(header.SOPInstanceUID))
        self.syntax = self._pacs.stored_syntax(*self._instance)
        frame_bytes = 3 * header.Rows * header.Columns / (LOSSY_RATIO if self.syntax in LOSSY else 1)
        self._per_request = min(
            LIST_CHARACTERS // len(f"{frame_count([header])},"), int(BYTES_PER_REQUEST / frame_bytes) or 1
        )
        self._requests, self._request_of = list[list[int]](), dict[int, int]()
        kept: LRUCache[Any, dict[int, bytes]] = LRUCache(KEPT_BYTES, _weight)
        self._answer = cached(kept, condition=threading.Condition())(
            lambda request: self._fetch(self._requests[request])
        )

    def expect(self, indices: Iterable[int]) -> None:
        """These frames will be read, in about this order."""
        new = [index for index in indices if index not in self._request_of]
        for start in range(0, len(new), self._per_request):
            self._requests.append(sorted(new[start : start + self._per_request]))
            self._request_of |= dict.fromkeys(self._requests[-1], len(self._requests) - 1)

    def read_frame(self, index: int) -> bytes:
        return (self._answer(self._request_of[index]) if index in self._request_of else self._fetch([index]))[index]

    def _fetch(self, indices: list[int]) -> dict[int, bytes]:
        numbers = [index + 1 for index in indices]
        return dict(zip(indices, self._pacs.frames(*self._instance, numbers), strict=True))


def _weight(frames: dict[int, bytes]) -> int:
    """Give an answer's size in the cache. It is capped, or a large one would be fetched again for each frame."""
    return min(sum(map(len, frames.values())), KEPT_BYTES // 2)
