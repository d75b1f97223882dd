"""The DICOM storage SCP."""

import logging
import socket
import tempfile
import threading
from collections.abc import Callable
from typing import Any

from pydicom import uid
from pynetdicom import AE, _config, build_context, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer

from siteblind import metrics
from siteblind._util.listening import binding
from siteblind.gateway import monitoring
from siteblind.gateway.config import Config
from siteblind.gateway.jobs.inbox import Inbox, is_uid
from siteblind.gateway.jobs.state import State
from siteblind.slides.dicom.headers import read_header
from siteblind.slides.dicom.series import WHOLE_SLIDE

log = logging.getLogger(__name__)

STORED, OUT_OF_RESOURCES, WRONG_CLASS, NOT_UNDERSTOOD = 0x0000, 0xA700, 0xA900, 0xC000
OUTCOMES = {STORED: "stored", OUT_OF_RESOURCES: "no_space", WRONG_CLASS: "invalid", NOT_UNDERSTOOD: "invalid"}
SYNTAXES = [
    *(uid.JPEGBaseline8Bit, uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K),
    *(*uid.JPEGLSTransferSyntaxes, uid.JPEGLosslessSV1, uid.RLELossless),
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian),
]
MOST_ASSOCIATIONS = 32
LARGEST_PDU = 2**20


class _Server(ThreadedAssociationServer):
    """Does the TLS handshake in each peer's own thread. With pynetdicom's server, one silent peer blocks all."""

    request_queue_size = 128

    def get_request(self) -> tuple[socket.socket, Any]:
        assert self.socket
        return self.socket.accept()

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.settimeout(self.ae.network_timeout)
        try:
            secured = self.ssl_context.wrap_socket(request, server_side=True) if self.ssl_context else request
        except OSError as error:
            log.warning("TLS with %s failed (%s).", client_address[0], getattr(error, "reason", None) or "no answer")
            return
        super().finish_request(secured, client_address)


def start_receiver(config: Config, state: State, has_room: Callable[[], bool]) -> None:
    listener, inbox = config.dicom, Inbox(state.inbox)
    # pynetdicom then writes an instance to the temporary folder as it arrives, and holds none of it in memory.
    _config.STORE_RECV_CHUNKED_DATASET, tempfile.tempdir = True, str(state.incoming)
    _config.LOG_HANDLER_LEVEL = "none"
    entity = AE(listener.ae_title)
    entity.require_calling_aet, entity.require_called_aet = list(config.pacs_of_sender), True
    entity.maximum_associations, entity.maximum_pdu_size = MOST_ASSOCIATIONS, LARGEST_PDU
    entity.add_supported_context(Verification)
    entity.add_supported_context(WHOLE_SLIDE, list(SYNTAXES))
    for outcome in OUTCOMES.values():
        monitoring.INSTANCES.labels(outcome)

    def store(event: Any) -> int:
        with metrics.STAGES.labels("store").time():
            status = _store(event, inbox) if has_room() else OUT_OF_RESOURCES
        monitoring.INSTANCES.labels(OUTCOMES[status]).inc()
        if status:
            log.warning("Refused an instance from %s: %s.", event.assoc.requestor.ae_title, OUTCOMES[status])
        return status

    handlers: Any = [(evt.EVT_C_STORE, store), (evt.EVT_REQUESTED, _follow_senders_order), (evt.EVT_REJECTED, _note)]
    context = listener.tls.files.server_context() if listener.tls else None
    with binding(*(address := (listener.host, listener.port or 0)), "dicom_port"):
        server = entity.make_server(address, ssl_context=context, evt_handlers=handlers, server_class=_Server)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def _store(event: Any, inbox: Inbox) -> int:
    try:
        header = read_header(event.dataset_path)
        kind, uids = header.SOPClassUID, (header.StudyInstanceUID, header.SeriesInstanceUID, header.SOPInstanceUID)
    except Exception:  # noqa: BLE001  # A damaged header fails in any way at all.
        return NOT_UNDERSTOOD
    if kind != WHOLE_SLIDE:
        return WRONG_CLASS
    if not all(map(is_uid, uids)):
        return NOT_UNDERSTOOD
    try:
        inbox.add(event.dataset_path, uids[1], uids[2], event.assoc.requestor.ae_title)
    except OSError:
        return OUT_OF_RESOURCES
    return STORED


def _follow_senders_order(event: Any) -> None:
    """Accept encodings in the sender's order. It names its stored one first, and would recompress for another."""
    asked = event.assoc.requestor.primitive.presentation_context_definition_list
    offered = [each for context in asked if context.abstract_syntax == WHOLE_SLIDE for each in context.transfer_syntax]
    if order := [syntax for syntax in dict.fromkeys(offered) if syntax in SYNTAXES]:
        event.assoc.acceptor.supported_contexts = [build_context(Verification), build_context(WHOLE_SLIDE, order)]
    elif any(context.abstract_syntax != Verification for context in asked):
        log.warning(
            "%r offers no whole-slide image in an encoding that we read.",
            event.assoc.requestor.primitive.calling_ae_title,
        )


def _note(event: Any) -> None:
    asked = event.assoc.requestor.primitive
    log.warning("Rejected an association from %r to %r.", asked.calling_ae_title, asked.called_ae_title)
