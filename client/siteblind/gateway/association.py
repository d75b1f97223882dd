"""Opens DICOM associations with a PACS."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pynetdicom import AE
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext

from siteblind.errors import PacsOutageError
from siteblind.gateway.config import Pacs

CONNECT_S, ANSWER_S = 10, 120
LARGEST_PDU = 2**20


@contextmanager
def associated(
    pacs: Pacs, own_title: str, contexts: Sequence[PresentationContext], answer_s: float = ANSWER_S, **options: Any
) -> Iterator[Association]:
    """Yield an association, of which the PACS may have rejected some or all of the contexts."""
    assert pacs.dicom
    peer, entity = pacs.dicom, AE(own_title)
    entity.connection_timeout, entity.dimse_timeout, entity.network_timeout = CONNECT_S, answer_s, answer_s
    tls = (pacs.dicom_tls.files.client_context(), peer.host) if pacs.dicom_tls else None
    unreachable = PacsOutageError(f"Cannot reach {peer.ae_title} at {peer.host}:{peer.port}; check that, and its TLS.")
    try:
        association = entity.associate(
            peer.host, peer.port, list(contexts), peer.ae_title, LARGEST_PDU, tls_args=tls, **options
        )
    except OSError:
        raise unreachable from None
    if association.is_rejected:
        raise PacsOutageError(f"{peer.ae_title} rejects the association; register {own_title} there.")
    if not (association.is_established or association.rejected_contexts):
        raise unreachable
    try:
        yield association
    except BaseException:
        association.abort()  # A release would wait for the rest of an operation.
        raise
    association.release()


def accepts(association: Association, sop_class: str) -> bool:
    return any(context.abstract_syntax == sop_class for context in association.accepted_contexts)
