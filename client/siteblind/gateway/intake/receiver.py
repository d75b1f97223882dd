"""The DICOM storage SCP."""

import logging
import os
import socket
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydicom import uid
from pynetdicom import AE, _config, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer

from siteblind import metrics
from siteblind._util.listening import binding
from siteblind.gateway import monitoring
from siteblind.gateway.association import LARGEST_PDU
from siteblind.gateway.config import Config
from siteblind.gateway.jobs.inbox import Inbox, is_uid
from siteblind.gateway.jobs.state import State
from siteblind.gateway.reports.commitment import STORAGE_COMMITMENT, Commitments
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
SPARE_BYTES = 4 * LARGEST_PDU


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


class Receiver:
    """Takes instances into the inbox, whether a PACS sends them on an association of its own or on ours."""

    def __init__(self, config: Config, state: State, room: Callable[[], float]) -> None:
        self._config, self._inbox, self._room = config, Inbox(state.inbox), room
        # pynetdicom then writes an instance to the temporary folder as it arrives, and holds none of it in memory.
        _config.STORE_RECV_CHUNKED_DATASET, tempfile.tempdir = True, str(state.incoming)
        _config.LOG_HANDLER_LEVEL = "none"
        self.handlers: list[Any] = [
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_PDU_RECV, self._watch_room),
            (evt.EVT_CONN_CLOSE, _discard_partial_file),
        ]
        for outcome in OUTCOMES.values():
            monitoring.INSTANCES.labels(outcome)

    def listen(self, commitments: Commitments) -> None:
        listener = self._config.dicom
        entity = AE(listener.ae_title)
        entity.require_calling_aet, entity.require_called_aet = list(self._config.pacs_of_sender), True
        entity.maximum_associations, entity.maximum_pdu_size = MOST_ASSOCIATIONS, LARGEST_PDU
        entity.add_supported_context(Verification)
        entity.add_supported_context(WHOLE_SLIDE, list(SYNTAXES))
        entity.add_supported_context(STORAGE_COMMITMENT, scu_role=True, scp_role=True)
        handlers = [*self.handlers, (evt.EVT_REQUESTED, _follow_senders_order), (evt.EVT_REJECTED, _note)]
        handlers.append((evt.EVT_N_EVENT_REPORT, commitments.take_answer))
        context = listener.tls.files.server_context() if listener.tls else None
        with binding(*(address := (listener.host, listener.port or 0)), "dicom_port"):
            server = entity.make_server(address, ssl_context=context, evt_handlers=handlers, server_class=_Server)
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def _store(self, event: Any) -> int:
        file, sender = event.dataset_path, event.assoc.remote["ae_title"]
        with metrics.STAGES.labels("store").time():
            status = _add(file, sender, self._inbox) if file.exists() and self._room() > 0 else OUT_OF_RESOURCES
        file.unlink(missing_ok=True)
        monitoring.INSTANCES.labels(OUTCOMES[status]).inc()
        if status:
            log.warning("Refused an instance from %s: %s.", sender, OUTCOMES[status])
        return status

    def _watch_room(self, event: Any) -> None:
        if self._room() < SPARE_BYTES:
            _discard_partial_file(event)


def _discard_partial_file(event: Any) -> None:
    """Free the room of an instance that is arriving. The rest of it goes nowhere, so that it can still be refused."""
    file = getattr(event.assoc.dimse.message, "_data_set_file", None)  # pynetdicom offers no other way to it.
    if file and not file.closed and (path := Path(file.name)).exists():
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), file.fileno())
        path.unlink(missing_ok=True)


def _add(file: Path, sender: str, inbox: Inbox) -> int:
    try:
        header = read_header(file)
        kind, uids = header.SOPClassUID, (header.StudyInstanceUID, header.SeriesInstanceUID, header.SOPInstanceUID)
    except Exception:  # noqa: BLE001  # A damaged header fails in any way at all.
        return NOT_UNDERSTOOD
    if kind != WHOLE_SLIDE:
        return WRONG_CLASS
    if not all(map(is_uid, uids)):
        return NOT_UNDERSTOOD
    try:
        inbox.add(file, uids[1], uids[2], sender)
    except OSError:
        return OUT_OF_RESOURCES
    return STORED


def _follow_senders_order(event: Any) -> None:
    """Accept each context's first encoding that we read. A sender names its stored one first, and would recompress."""
    request, is_usable = event.assoc.requestor.primitive, False
    for context in (asked := request.presentation_context_definition_list):
        if context.abstract_syntax == WHOLE_SLIDE and (
            known := [each for each in context.transfer_syntax if each in SYNTAXES]
        ):
            context.transfer_syntax, is_usable = known[:1], True
    if not is_usable and any(context.abstract_syntax not in (Verification, STORAGE_COMMITMENT) for context in asked):
        log.warning("%r offers no whole-slide image in an encoding that we read.", request.calling_ae_title)


def _note(event: Any) -> None:
    asked = event.assoc.requestor.primitive
    log.warning("Rejected an association from %r to %r.", asked.calling_ae_title, asked.called_ae_title)
