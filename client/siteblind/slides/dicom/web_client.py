"""Connects to a PACS's DICOMweb service, and fetches a slide's headers and frames from it."""

import io
import re
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset
from pydicom.filereader import read_partial
from pydicom.uid import HTJ2K, JPEG2000, UID, ExplicitVRLittleEndian, JPEGBaseline8Bit, JPEGLSLossless, RLELossless
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from siteblind.errors import PacsError, PacsOutageError, SlideError
from siteblind.slides.dicom.oauth import ClientCredentials
from siteblind.slides.dicom.series import WHOLE_SLIDE

TIMEOUT_S = (5, 120)
"""These are the waits to connect and between bytes. A PACS may fetch a whole level before it answers."""
BUSY = (408, 424, 429, 502, 503, 504, 507)
"""Azure answers 424 when it cannot reach its storage, and 507 is a full disk."""
NOT_ALLOWED = (302, 303, 401, 403)
"""Redirects count as refusals, because they lead to a login page."""
TOO_LONG = (400, 404, 413, 414, 431)
"""Servers and proxies differ in what they answer to a long URL."""
SURELY_FITTING = 25
AS_STORED = 'multipart/related; type="application/octet-stream"; transfer-syntax=*'
INSTANCE_AS_STORED = 'multipart/related; type="application/dicom"; transfer-syntax=*'
SYNTAX_OF_KIND = {
    "jpeg": JPEGBaseline8Bit,
    "jls": JPEGLSLossless,
    "jp2": JPEG2000,
    "jpx": JPEG2000,
    "jphc": HTJ2K,
    "dicom-rle": RLELossless,
}
"""A frame's media type tells its decoder where the PACS states no transfer syntax."""
NUMBER_KINDS = dict.fromkeys(("DS", "FD", "FL"), float) | dict.fromkeys(("IS", "SL", "SS", "UL", "US"), int)
PREAMBLE_BYTES = 128
OPTICAL_PATHS, CHUNK_BYTES, MOST_HEADER_BYTES = 0x00480105, 2**20, 64 * 2**20


class FetchedFrames(NamedTuple):
    frames: list[bytes]
    syntax: UID
    waited_s: float
    """The PACS took this long to begin its answers, and `received_s` to send them."""
    received_s: float


@dataclass
class DicomWeb:
    url: str
    authorization: str | ClientCredentials | None = field(default=None, repr=False)
    """Text is the value of the Authorization header."""
    ca: Path | None = None
    _most_frames: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the session, because a tiler process opens connections of its own."""
        return DicomWeb, (self.url, self.authorization, self.ca)

    def close(self) -> None:
        self.session.close()

    def headers(self, study: str, series: str) -> list[Any]:
        """Fetch the headers of the whole-slide images. An ICC profile that was left out is a URL, for `bulk_value`."""

        def reference(tag: str, kind: str, url: str) -> bytes | None:
            return url.encode() if tag == "00282000" else None

        with as_pacs_errors():
            listed = self.client.retrieve_series_metadata(study, series)
            found = [Dataset.from_json(_without_bad_numbers(each), reference) for each in listed]
        return [header for header in found if header.get("SOPClassUID") == WHOLE_SLIDE]

    def bulk_value(self, value: bytes) -> bytes:
        if not value.startswith(b"http"):
            return value
        # The PACS may name itself by another host, to which our credentials must not go.
        path = value.decode().partition("/studies/")[2]
        with as_pacs_errors():
            url = f"{self.client.base_url}/studies/{path}"
            return bytes(self.client.retrieve_bulkdata(url, ("application/octet-stream",))[0])

    def instance(self, study: str, series: str, instance: str) -> Generator[bytes]:
        """Yield, in pieces, a multipart reply that holds the instance's file."""
        url = self._instance_url(study, series, instance)
        headers = {"Accept": INSTANCE_AS_STORED, "Accept-Encoding": "identity"}  # Or Orthanc would gzip all the JPEG.
        with as_pacs_errors(), self.session.get(url, headers=headers, stream=True, timeout=TIMEOUT_S) as reply:
            reply.raise_for_status()
            yield from reply.iter_content(CHUNK_BYTES)

    def stored_header(self, study: str, series: str, instance: str) -> Any:
        """Read an instance from its start to the end of its optical paths, and no further."""
        start = bytearray()
        with closing(self.instance(study, series, instance)) as chunks:
            for chunk in chunks:
                start += chunk
                if (header := _whole_header(bytes(start))) is not None:
                    return header
                if len(start) > MOST_HEADER_BYTES:
                    break
        raise SlideError("The model needs its ICC profile, which the PACS does not give; send the slide by C-STORE.")

    def frames(self, study: str, series: str, instance: str, numbers: list[int]) -> FetchedFrames:
        """Fetch frames in the encoding in which they are stored. For any other, a PACS would compress them anew.

        The numbers go into the URL, so a list that proves too long for the PACS or its proxy is halved.
        """
        url = f"{self._instance_url(study, series, instance)}/frames/"
        frames, syntax, waited_s, start = list[bytes](), ExplicitVRLittleEndian, 0.0, time.monotonic()
        with as_pacs_errors():
            while len(frames) < len(numbers):
                part = numbers[len(frames) :][: self._most_frames]
                reply = self.session.get(
                    url + ",".join(map(str, part)), headers={"Accept": AS_STORED}, stream=True, timeout=TIMEOUT_S
                )
                body = b"".join(reply.iter_content(CHUNK_BYTES))
                waited_s += reply.elapsed.total_seconds()
                if reply.status_code in TOO_LONG and len(part) > SURELY_FITTING:
                    self._most_frames = -(-len(part) // 2)
                    continue
                reply.raise_for_status()
                found, syntax = _frames_in(reply.headers["Content-Type"], body)
                if len(found) != len(part):
                    raise PacsError(f"The PACS sent {len(found)} frames of {len(part)}; see its log.")
                frames += found
        return FetchedFrames(frames, syntax, waited_s, time.monotonic() - start - waited_s)

    def _instance_url(self, study: str, series: str, instance: str) -> str:
        return f"{self.client.base_url}/studies/{study}/series/{series}/instances/{instance}"

    @cached_property
    def session(self) -> requests.Session:
        session = _Session()
        session.trust_env = False  # Or a proxy named in the environment would be sent patients' slides.
        session.verify = str(self.ca) if self.ca else True
        if isinstance(self.authorization, str):
            session.headers["Authorization"] = self.authorization
        else:
            session.auth = self.authorization
        retries = Retry(
            2, backoff_factor=0.5, status_forcelist=BUSY, raise_on_status=False, respect_retry_after_header=False
        )
        session.mount(self.url, HTTPAdapter(max_retries=retries, pool_maxsize=32))
        return session

    @cached_property
    def client(self) -> DICOMwebClient:
        client = DICOMwebClient(self.url.rstrip("/"), self.session, permissive_uid=True, timeout=TIMEOUT_S)
        client.set_http_retry_params(retry=False)  # The session's retries cover lost connections too.
        return client


class _Session(requests.Session):
    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        prepared = super().prepare_request(request)
        prepared.headers.pop("Host", None)  # dicomweb-client sets it without the port.
        return prepared


def _frames_in(content_type: str, body: bytes) -> tuple[list[bytes], UID]:
    """Split a multipart reply. dicomweb-client would drop the headers of its parts, which name the encoding."""
    message = Message()
    message["Content-Type"] = content_type
    if message.get_content_maintype() != "multipart":
        raise PacsError("The PACS's answer holds no frames; check its DICOMweb URL.")
    if boundary := message.get_boundary():
        parts = [part.partition(b"\r\n\r\n") for part in (b"\r\n" + body).split(f"\r\n--{boundary}".encode())[1:-1]]
    else:  # Some servers send a single frame so.
        parts = [(b"", b"", body)]
    described = content_type + "".join(headers.decode("latin-1") for headers, *_ in parts[:1])
    stated = re.search(r'transfer-syntax="?([\d.]+)', described, re.IGNORECASE)
    kind = re.search(r"image/(?:x-)?([\w-]+)", described.lower())
    syntax = UID(stated[1] if stated else SYNTAX_OF_KIND.get(kind[1] if kind else "", ExplicitVRLittleEndian))
    return [frame for *_, frame in parts], syntax if syntax.is_encapsulated else ExplicitVRLittleEndian


def _without_bad_numbers(dataset: dict[str, Any]) -> dict[str, Any]:
    """Empty each number that is none, such as a weight of "". One that a score needs is then missed, and said to be."""
    for element in dataset.values():
        values = element.get("Value") or []
        if element.get("vr") == "SQ":
            element["Value"] = [_without_bad_numbers(item or {}) for item in values]
        elif element.get("vr") in NUMBER_KINDS:
            try:
                element["Value"] = [value if value is None else NUMBER_KINDS[element["vr"]](value) for value in values]
            except ValueError:
                element["Value"] = []
    return dataset


def file_start(reply: bytes) -> int:
    """Return where the DICOM file begins in a multipart reply."""
    return reply.index(b"DICM", PREAMBLE_BYTES) - PREAMBLE_BYTES


def _whole_header(start: bytes) -> Any:
    """Parse the start of a multipart reply, or return None if it ends before the optical paths do."""
    stops = list[int]()

    def is_past(tag: int, *_: object) -> bool:
        stops.extend([tag] * (tag > OPTICAL_PATHS))
        return bool(stops)

    with suppress(Exception):  # A header that is cut short fails in any way at all.
        header = read_partial(io.BytesIO(start[file_start(start) :]), stop_when=is_past)
        return header if stops else None
    return None


def first_value(row: dict[str, Any], tag: str) -> Any:
    return (row.get(tag, {}).get("Value") or [None])[0]


@contextmanager
def as_pacs_errors() -> Iterator[None]:
    """Turn failures into our own errors. Their messages leave out the PACS's answer, which may name the patient."""
    try:
        yield
    except requests.HTTPError as error:
        status = getattr(error.response, "status_code", None)
        if status in NOT_ALLOWED:
            raise PacsOutageError(f"The PACS refused the credentials (HTTP {status}); check them.") from None
        raise (PacsOutageError if status in BUSY else PacsError)(
            f"The PACS answered HTTP {status}; check its DICOMweb URL and any UIDs given, and see its log."
        ) from None
    except requests.JSONDecodeError:
        raise PacsError("The PACS's answer is not DICOM JSON; check its DICOMweb URL.") from None
    except requests.RequestException as error:
        raise PacsOutageError(
            f"Cannot reach the PACS ({type(error).__name__}); check its URL and certificate."
        ) from None
    except (ValueError, KeyError, TypeError, AttributeError, NotImplementedError) as error:
        raise PacsError(f"The PACS's answer cannot be read ({type(error).__name__}); see its log.") from None
