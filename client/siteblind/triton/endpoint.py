"""One Triton server: what it serves just now, and single requests to it."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tritonclient.grpc as triton
from grpc import StatusCode
from tritonclient.utils import InferenceServerException

from siteblind._util.tls import Tls
from siteblind.errors import ServerError, ServerOutageError
from siteblind.triton import contract
from siteblind.triton.repository import parameter
from siteblind.triton.shared_memory import SharedSlots
from siteblind.triton.version import ModelVersion, version_from_configs
from siteblind.types import Floats, Pixels

CHECK_S, RECHECK_S = 3, 0.2
METADATA_TIMEOUT_S = 10
INFERENCE_TIMEOUT_S = 1800
"""This is long enough for a queue of the largest encoder on a CPU. The checks notice a dead server sooner."""
OUTAGE_CODES = (StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED, StatusCode.CANCELLED, StatusCode.NOT_FOUND)
# Triton and gRPC give these faults no code of their own, so only their text tells them apart.
QUEUE_FULL_TEXT = "Exceeds maximum queue size"
RESTART_TEXT = "shared memory"
"""A server that has been restarted knows none of the client's regions."""
CUT_OFF_TEXTS = ("Socket closed", "Connection reset", "Broken pipe", "Stream removed")
TLS_TEXTS = ("CERTIFICATE_VERIFY_FAILED", "Hostname Verification", "WRONG_VERSION")

CHANNEL_OPTIONS = [
    ("grpc.max_send_message_length", triton.MAX_GRPC_MESSAGE_SIZE),
    ("grpc.max_receive_message_length", triton.MAX_GRPC_MESSAGE_SIZE),
    ("grpc.enable_http_proxy", 0),  # Or `https_proxy` in the environment would be sent patients' tiles.
    ("grpc.use_local_subchannel_pool", 1),  # A new channel then inherits no dead connection.
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
]


class CutOffError(ServerOutageError):
    """The connection broke while the server had a request, as it does when the server dies."""


@dataclass(frozen=True, eq=False)
class Session:
    """What is known of a running server. It is dropped when a request or a check fails."""

    version: ModelVersion
    instance: str | None
    slots: SharedSlots


class Endpoint:
    """A thread watches the server. While `session` and `fault` are both None, it is finding out."""

    def __init__(self, address: str, host_name: str, tls: Tls | None) -> None:
        self.address, self._host_name, self._tls = address, host_name, tls
        self.session: Session | None = None
        self.fault: ServerError | None = None
        self._client = self._connect()
        self._doubt, self._is_closed = threading.Event(), False
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._is_closed = True
        self._forget(self.session)
        self._client.close()

    def infer(
        self, session: Session, model: str, tiles: Pixels, outputs: Sequence[str], priority: int, site: int | None
    ) -> dict[str, Floats]:
        tensor, slot = triton.InferInput(contract.TILES, list(tiles.shape), "UINT8"), session.slots.fill(tiles)
        if slot:
            tensor.set_shared_memory(slot.name, tiles.nbytes)
        else:
            tensor.set_data_from_numpy(tiles)
        try:
            result = self._client.infer(
                model,
                [tensor] if site is None else [tensor, _site_input(site, len(tiles))],
                outputs=[triton.InferRequestedOutput(name) for name in outputs],
                priority=priority,
                client_timeout=INFERENCE_TIMEOUT_S,
                parameters={contract.INSTANCE_PARAMETER: session.instance} if session.instance else None,
            )
            # gRPC reconnects in silence. Our backend refuses what was meant for an earlier start; NVIDIA's cannot.
            if not session.instance and self._describe()[0] != session.version:
                raise InferenceServerException("The server was restarted.", str(StatusCode.UNAVAILABLE))
        except (InferenceServerException, ValueError) as error:  # The latter from a channel that was closed.
            if QUEUE_FULL_TEXT in str(error):
                raise ServerOutageError(f"Triton at {self.address} is overloaded; add a server.") from error
            self._forget(session)
            if any(text in str(error) for text in CUT_OFF_TEXTS):
                raise CutOffError(f"Triton at {self.address} broke off a request; see its log.") from error
            raise self._explain(error) from error
        finally:
            if slot:
                session.slots.release(slot)
        arrays = {name: result.as_numpy(name) for name in outputs}
        if any(array is None or len(array) != len(tiles) for array in arrays.values()):
            raise ServerError(f"{self.address} left out some outputs; export the model again.")
        return arrays

    def _connect(self) -> Any:
        if not (tls := self._tls):
            return triton.InferenceServerClient(self.address, channel_args=CHANNEL_OPTIONS)
        # The certificate must name the host that the user gave, not the address that it resolved to.
        options = [*CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", self._host_name)]
        files = {"root_certificates": tls.ca, "certificate_chain": tls.cert, "private_key": tls.key}
        return triton.InferenceServerClient(self.address, ssl=True, channel_args=options, **files)

    def _watch(self) -> None:
        while not self._is_closed:
            self._doubt.clear()
            self._check()
            self._doubt.wait(CHECK_S if self.session else RECHECK_S)

    def _check(self) -> None:
        try:
            version, instance = self._describe()
        except (InferenceServerException, ServerError, ValueError) as error:
            if _has_code(error, StatusCode.DEADLINE_EXCEEDED) and not self._is_closed:
                # It hangs, or the network dropped it without a word. Closing ends the requests that wait on it.
                stuck, self._client = self._client, self._connect()
                stuck.close()
            self._forget(self.session)
            self.fault = error if isinstance(error, ServerError) else self._explain(error)
            return
        if not (known := self.session) or (known.version, known.instance) != (version, instance):
            self.session, self.fault = Session(version, instance, SharedSlots(self._client, self.address)), None
            if known:
                known.slots.close()

    def _forget(self, session: Session | None) -> None:
        if session and session is self.session:
            self.session = None
            session.slots.close()
        if session or self._is_closed:
            self._doubt.set()

    def _describe(self) -> tuple[ModelVersion, str | None]:
        """Ask what the server serves. The backbone is read first, so that a restart in between makes requests fail."""
        if not self._client.is_server_ready(client_timeout=METADATA_TIMEOUT_S):
            raise ServerOutageError(f"Triton at {self.address} is starting or stopping; see its log.")
        backbone = self._config(contract.BACKBONE)
        version = version_from_configs(self.address, backbone, self._config(contract.ENSEMBLE))
        return version, parameter(backbone, contract.INSTANCE_PARAMETER)

    def _config(self, model: str) -> Any:
        try:
            return self._client.get_model_config(model, client_timeout=METADATA_TIMEOUT_S).config
        except InferenceServerException as error:
            if _has_code(error, StatusCode.NOT_FOUND):
                return None
            raise

    def _explain(self, error: Exception) -> ServerError:
        message = str(error)
        if any(text in message for text in TLS_TEXTS):
            return ServerError(
                f"TLS with {self.address} failed; check that it has TLS on, with a certificate for "
                f"{self._host_name} from the CA that you gave."
            )
        if (
            self._tls
            and _has_code(error, StatusCode.UNAVAILABLE)
            and self._tls.is_refused_by(self.address, self._host_name)
        ):
            return ServerError(
                f"Triton at {self.address} asks for a TLS client certificate from an authority that it trusts; "
                "give one, with its key."
            )
        if isinstance(error, ValueError) or _has_code(error, *OUTAGE_CODES) or RESTART_TEXT in message:
            return ServerOutageError(
                f"Cannot reach Triton at {self._host_name}:{self.address.rpartition(':')[2]}; check that this is its "
                "gRPC port and that it needs no TLS options, or start it with `siteblind serve`."
            )
        return ServerError(f"Triton at {self.address} failed ({message}); see its log.")


def _site_input(site: int, rows: int) -> Any:
    tensor = triton.InferInput(contract.SITE, [rows, 1], "INT32")
    tensor.set_data_from_numpy(np.full((rows, 1), site, np.int32))
    return tensor


def _has_code(error: Exception, *codes: StatusCode) -> bool:
    return isinstance(error, InferenceServerException) and error.status() in map(str, codes)
