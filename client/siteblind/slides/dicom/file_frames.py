"""The frames of an instance in a file."""

import os
import struct
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

import numpy as np
from pydicom import dcmread, encaps

from siteblind.errors import SlideError
from siteblind.slides.dicom.headers import frame_count
from siteblind.slides.source import TRUNCATED

PIXEL_DATA = b"\xe0\x7f\x10\x00"
ITEM = struct.Struct("<II")
"""Each fragment starts with a tag and its length."""
FRAME_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff")


class FileFrames:
    def __init__(self, file: BinaryIO) -> None:
        self.header: Any = dcmread(file, stop_before_pixels=True)
        self.syntax, self._file = self.header.file_meta.TransferSyntaxUID, file.fileno()
        if self.syntax.is_deflated or not self.syntax.is_little_endian:
            raise SlideError(f"Its encoding ({self.syntax.name}) is not supported; export it again.")
        if not file.read(8 if self.syntax.is_implicit_VR else 12).startswith(PIXEL_DATA):
            raise SlideError(TRUNCATED)
        count, header = frame_count([self.header]), self.header
        if self.syntax.is_encapsulated:
            self._edges = self._encapsulated_edges(file, count)
        else:
            samples = 2 if header.PhotometricInterpretation == "YBR_FULL_422" else header.SamplesPerPixel
            frame_bytes = header.Rows * header.Columns * samples * header.BitsAllocated // 8
            self._edges = range(file.tell(), file.tell() + count * frame_bytes + 1, frame_bytes)
        if len(self._edges) != count + 1 or self._edges[-1] > os.fstat(self._file).st_size:
            raise SlideError(TRUNCATED)

    def expect(self, indices: Iterable[int]) -> None:
        """A file needs no notice of what will be read."""

    def read_frame(self, index: int) -> bytes:
        start, end = self._edges[index], self._edges[index + 1]
        data = os.pread(self._file, max(0, end - start), start)
        if not self.syntax.is_encapsulated:
            return data
        is_one_fragment = ITEM.unpack_from(data)[1] == len(data) - ITEM.size
        return data[ITEM.size :] if is_one_fragment else b"".join(encaps.generate_fragments(data))

    def _encapsulated_edges(self, file: BinaryIO, count: int) -> Sequence[int]:
        """Return where each frame starts, and where the last ends. An offset table saves a walk through the file."""
        try:
            table = encaps.parse_basic_offsets(file)
            table = table or np.frombuffer(self.header.get("ExtendedOffsetTable") or b"", "<u8").tolist()
            is_sound = len(table) == count and (np.diff(table) > 0).all()  # Offsets overflow past 4 GiB.
            starts = [file.tell() + offset for offset in table] if is_sound else []
            file.seek(starts[-1] if starts else file.tell())
            fragments = encaps.parse_fragments(file)[1]
            end = fragments[-1] + ITEM.size + ITEM.unpack(os.pread(self._file, ITEM.size, fragments[-1]))[1]
        except (ValueError, IndexError, struct.error) as error:
            raise SlideError(TRUNCATED) from error
        if not starts and len(fragments) > count:
            fragments = [start for start in fragments if os.pread(self._file, 3, start + ITEM.size) in FRAME_STARTS]
        return [*(starts or fragments), end]
