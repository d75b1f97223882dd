"""The frames of an instance in a PACS, fetched many to a request and only where they will be read."""

import threading
from collections.abc import Iterable
from typing import Any

from cachetools import LRUCache, cached
from wsidicom.instance import WsiDataset

from siteblind.errors import PacsError
from siteblind.slides.dicom_headers import is_volume
from siteblind.slides.location import WebSeries

FRAMES_PER_REQUEST = 400
"""Their numbers must fit into a URL."""
DECODED_BYTES_PER_REQUEST = 96 * 2**20
KEPT_BYTES = 128 * 2**20


def web_headers(series: WebSeries) -> list[Any]:
    headers = series.pacs.headers(series.study, series.uid)
    wanted = [header for header in headers if header.SOPInstanceUID in series.instances and is_volume(header)]
    if len(wanted) < len(series.instances):
        raise PacsError("The PACS no longer has all of the series; store it there again.")
    return wanted


class WebFrames:
    """Stands where wsidicom has the reader of a file."""

    def __init__(self, series: WebSeries, header: Any) -> None:
        self.dataset = WsiDataset(header)
        self.frame_offset, self.frame_count = self.dataset.frame_offset, self.dataset.frame_count
        self._pacs, self._instance = series.pacs, (series.study, series.uid, str(header.SOPInstanceUID))
        self.transfer_syntax = self._pacs.stored_syntax(*self._instance)
        self._per_request = min(
            FRAMES_PER_REQUEST, DECODED_BYTES_PER_REQUEST // (3 * header.Rows * header.Columns) or 1
        )
        self._requests: list[list[int]] = []
        self._request_of: dict[int, int] = {}
        kept: LRUCache[Any, dict[int, bytes]] = LRUCache(KEPT_BYTES, lambda frames: sum(map(len, frames.values())))
        self._answer = cached(kept, condition=threading.Condition())(
            lambda request: self._fetch(self._requests[request])
        )

    def expect(self, indices: Iterable[int]) -> None:
        """These frames will be read, in about this order. Those of other parts are passed over."""
        own = range(self.frame_offset, self.frame_offset + self.frame_count)
        new = [index for index in indices if index in own and index not in self._request_of]
        for start in range(0, len(new), self._per_request):
            self._requests.append(sorted(new[start : start + self._per_request]))
            self._request_of |= dict.fromkeys(self._requests[-1], len(self._requests) - 1)

    def read_frame(self, index: int) -> bytes:
        return (self._answer(self._request_of[index]) if index in self._request_of else self._fetch([index]))[index]

    def _fetch(self, indices: list[int]) -> dict[int, bytes]:
        numbers = [index - self.frame_offset + 1 for index in indices]
        return dict(zip(indices, self._pacs.frames(*self._instance, numbers, self.transfer_syntax), strict=True))
