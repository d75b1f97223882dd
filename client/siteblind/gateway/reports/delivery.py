"""Stores a result's objects in a PACS, by C-STORE or by STOW-RS."""

import io
from collections.abc import Sequence
from contextlib import closing
from uuid import uuid4

import requests
from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from siteblind.errors import PacsError, PacsOutageError
from siteblind.gateway.config import Pacs, Peer
from siteblind.slides.dicom.web_client import TIMEOUT_S, DicomWeb, as_pacs_errors, first_value

CONNECT_S, ANSWER_S = 10, 120
OUT_OF_RESOURCES = range(0xA700, 0xA800)
OK, PARTLY, CONFLICT = 200, 202, 409

PROCESSING_FAILURE = 0x0110


def deliver(datasets: Sequence[Dataset], pacs: Pacs, own_title: str) -> None:
    """Store the objects in the PACS. One that it refuses does not hold back the others."""
    if pacs.dicom is None:
        with closing(pacs.web()) as web:
            refused = [dataset for dataset in datasets if not _is_stored(_stow(web, dataset))]
    else:
        association = _associate(datasets, pacs.dicom, pacs, own_title)
        try:
            refused = [dataset for dataset in datasets if not _store(association, dataset)]
        finally:
            association.release()
    if refused:
        names = ", ".join(dataset.SOPClassUID.name for dataset in refused)
        raise PacsError(f"The PACS refused {names}; allow that there, or leave it out of `objects`.")


def _associate(datasets: Sequence[Dataset], peer: Peer, pacs: Pacs, own_title: str) -> Association:
    entity = AE(own_title)
    entity.connection_timeout, entity.dimse_timeout, entity.network_timeout = CONNECT_S, ANSWER_S, ANSWER_S
    for dataset in datasets:
        entity.add_requested_context(dataset.SOPClassUID, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
    tls = (pacs.dicom_tls.files.client_context(), peer.host) if pacs.dicom_tls else None
    unreachable = PacsOutageError(f"Cannot reach {peer.ae_title} at {peer.host}:{peer.port}; check that, and its TLS.")
    try:
        association = entity.associate(peer.host, peer.port, ae_title=peer.ae_title, tls_args=tls)
    except OSError:
        raise unreachable from None
    if association.is_rejected:
        raise PacsOutageError(f"{peer.ae_title} rejects the association; register {own_title} there.")
    if not (association.is_established or association.rejected_contexts):
        raise unreachable
    return association


def _store(association: Association, dataset: Dataset) -> bool:
    if dataset.SOPClassUID not in (context.abstract_syntax for context in association.accepted_contexts):
        return False
    try:
        return _is_stored(association.send_c_store(dataset).get("Status"))
    except RuntimeError:  # The association has ended.
        return _is_stored(None)


def _is_stored(status: int | None) -> bool:
    if status is None or status in OUT_OF_RESOURCES:
        raise PacsOutageError("The PACS broke off, or is out of room; see its log.")
    # 0111, duplicate instance, is how some say that an earlier try got through.
    return status == 0x0111 or code_to_category(status) in ("Success", "Warning")


def _stow(web: DicomWeb, dataset: Dataset) -> int:
    """Store an object and return its status as C-STORE would. dicomweb-client takes a login page for success."""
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
        answer = reply.json() if reply.content else None
        if failure := answer and first_value(answer, "00081198"):
            return int(first_value(failure, "00081197") or PROCESSING_FAILURE)
        is_stored = reply.status_code == OK if answer is None else first_value(answer, "00081199")
    return 0 if is_stored else PROCESSING_FAILURE
