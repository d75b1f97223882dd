"""Stores a result's objects in a PACS, by C-STORE or by STOW-RS."""

import io
from collections.abc import Iterable, Sequence
from contextlib import closing
from uuid import uuid4

import requests
from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import build_context
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import code_to_category

from siteblind.errors import PacsError, PacsOutageError
from siteblind.gateway.association import accepts, associated
from siteblind.gateway.config import Pacs
from siteblind.slides.dicom.web_client import TIMEOUT_S, DicomWeb, as_pacs_errors, first_value

OUTAGES = (*range(0xA700, 0xA800), 0x0110, 0x0213)
"""These are out of resources, processing failure and resource limitation. Archives answer a full disk with any."""
DUPLICATE, AZURE_DUPLICATE = 0x0111, 0xB00E
OK, PARTLY, CONFLICT = 200, 202, 409


def deliver(datasets: Sequence[Dataset], pacs: Pacs, own_title: str) -> None:
    """Store the objects in the PACS. One that it refuses does not hold back the others."""
    if pacs.dicom is None:
        with closing(pacs.web()) as web:
            refused = [dataset for dataset in datasets if not _stow(web, dataset)]
    else:
        with associated(pacs, own_title, plain_contexts(each.SOPClassUID for each in datasets)) as association:
            refused = [dataset for dataset in datasets if not _store(association, dataset)]
    if refused:
        names = ", ".join(dataset.SOPClassUID.name for dataset in refused)
        raise PacsError(f"The PACS refused {names}; allow that there, or leave it out of `objects`.")


def plain_contexts(sop_classes: Iterable[str]) -> list[PresentationContext]:
    return [build_context(each, [ExplicitVRLittleEndian, ImplicitVRLittleEndian]) for each in sop_classes]


def _store(association: Association, dataset: Dataset) -> bool:
    if not accepts(association, dataset.SOPClassUID):
        return False
    try:
        status = association.send_c_store(dataset).get("Status")
    except RuntimeError:  # The association has ended.
        status = None
    if status is None or status in OUTAGES:
        raise _outage()
    return status == DUPLICATE or code_to_category(status) in ("Success", "Warning")


def _stow(web: DicomWeb, dataset: Dataset) -> bool:
    """Store an object, and tell whether the PACS lists it as stored. dicomweb-client takes a login page for success."""
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    boundary = uuid4().hex
    body = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode() + file.getvalue()
    kind = f'multipart/related; type="application/dicom"; boundary={boundary}'
    with as_pacs_errors():
        reply = web.session.post(
            f"{web.client.base_url}/studies",
            body + f"\r\n--{boundary}--".encode(),
            headers={"Content-Type": kind, "Accept": "application/dicom+json"},
            timeout=TIMEOUT_S,
            allow_redirects=False,
        )
        if reply.status_code not in (OK, PARTLY, CONFLICT):
            raise requests.HTTPError(response=reply)
        answer = reply.json() if reply.content else {}
        if not (failure := first_value(answer, "00081198")):
            listed = first_value(first_value(answer, "00081199") or {}, "00081155")
            if listed == dataset.SOPInstanceUID or _is_in(web, dataset):
                return True
            raise _outage()  # A full Orthanc lists the object neither as stored nor as failed.
        if (reason := int(first_value(failure, "00081197") or 0)) in OUTAGES:
            raise _outage()
        return reason in (DUPLICATE, AZURE_DUPLICATE) and _is_in(web, dataset)


def _is_in(web: DicomWeb, dataset: Dataset) -> bool:
    """Search for an object that the reply did not list, such as one that an earlier try has stored."""
    found = web.client.search_for_instances(dataset.StudyInstanceUID, dataset.SeriesInstanceUID)
    return any(first_value(row, "00080018") == dataset.SOPInstanceUID for row in found)


def _outage() -> PacsOutageError:
    return PacsOutageError("The PACS broke off, or cannot store just now, as when its disk is full; see its log.")
