"""A gRPC connection that streams tiles to Triton and returns the outputs in order."""

from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from siteblind.aliases import Floats, Pixels
from siteblind.card import EncoderCard, ModelCard
from siteblind.errors import ServerError
from siteblind.pipeline import in_order
from siteblind.triton import contract
from siteblind.triton.repository import parameter
from siteblind.triton.shared_memory import SharedSlots, Slot

BATCH_SIZE = 32
BATCH_BYTES = 16 * 2**20
BATCHES_IN_FLIGHT = 6
METADATA_TIMEOUT_S = 10
INFERENCE_TIMEOUT_S = 1800
"""Long enough for a queue of the largest encoder on a CPU. A dead peer is noticed sooner, by keepalive."""

CHANNEL_OPTIONS = [
    ("grpc.max_send_message_length", triton.MAX_GRPC_MESSAGE_SIZE),
    ("grpc.max_receive_message_length", triton.MAX_GRPC_MESSAGE_SIZE),
    ("grpc.enable_http_proxy", 0),  # Or `https_proxy` in the environment would be sent patients' tiles.
    ("grpc.keepalive_time_ms", 310_000),  # Triton drops clients that ping more often than every 300 s.
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.max_reconnect_backoff_ms", 1000),
]


@dataclass(frozen=True)
class ServedBackbone:
    encoder: EncoderCard
    engine: str
    batch_size: int


class Connection:
    def __init__(self, address: str) -> None:
        self.address = address
        self._client = triton.InferenceServerClient(address, channel_args=CHANNEL_OPTIONS)
        self._slots = SharedSlots(self._client, address)

    def close(self) -> None:
        self._slots.close()
        self._client.close()

    def is_ready(self) -> bool:
        try:
            return bool(self._client.is_server_ready(client_timeout=METADATA_TIMEOUT_S))
        except InferenceServerException:
            return False

    def card(self) -> ModelCard:
        text = self._required(self._config(contract.ENSEMBLE), contract.CARD_PARAMETER)
        return ModelCard.parse(text, f"The model card at {self.address}", ServerError)

    def backbone(self) -> ServedBackbone:
        config = self._config(contract.BACKBONE)
        text = self._required(config, contract.ENCODER_PARAMETER)
        encoder = EncoderCard.parse(text, f"The encoder card at {self.address}", ServerError)
        engine = parameter(config, contract.ENGINE_PARAMETER) or f"triton-{config.backend}"
        preferred = contract.GPU_CHUNK if engine in contract.GPU_ENGINES else BATCH_SIZE
        fitting = max(1, BATCH_BYTES // (3 * encoder.input_px**2))
        return ServedBackbone(encoder, engine, min(preferred, fitting, config.max_batch_size))

    def stream(
        self, model: str, batches: Iterable[Pixels], outputs: Sequence[str]
    ) -> Generator[dict[str, Floats], None, None]:
        """Yield `outputs` for each batch in order, with a bounded number of batches in flight."""
        return in_order(lambda tiles: self._send(model, tiles, outputs), batches, BATCHES_IN_FLIGHT)

    def _send(self, model: str, tiles: Pixels, outputs: Sequence[str]) -> Future[dict[str, Floats]]:
        future: Future[dict[str, Floats]] = Future()

        def request(slot: Slot | None) -> None:
            tensor = triton.InferInput(contract.TILES, list(tiles.shape), "UINT8")
            if slot:
                tensor.set_shared_memory(slot.name, tiles.nbytes)
            else:
                tensor.set_data_from_numpy(tiles)
            requested = [triton.InferRequestedOutput(name) for name in outputs]
            call = self._client.async_infer(
                model, [tensor], partial(receive, slot), outputs=requested, client_timeout=INFERENCE_TIMEOUT_S
            )
            if not slot:  # Frees the server of a batch that was given up. A slot is free only once it is answered.
                future.add_done_callback(lambda _: call.cancel())

        def receive(slot: Slot | None, result: Any, error: InferenceServerException | None) -> None:
            if slot and error is None:
                self._slots.release(slot)
            if slot and error is not None and "shared memory" in error.message():  # The server was restarted.
                request(None)
            elif future.set_running_or_notify_cancel():
                self._settle(future, result, error, outputs, len(tiles))

        request(self._slots.fill(tiles))
        return future

    def _settle(
        self,
        future: Future[dict[str, Floats]],
        result: Any,
        error: InferenceServerException | None,
        outputs: Sequence[str],
        rows: int,
    ) -> None:
        if error is not None:
            future.set_exception(self._explain(error))
            return
        arrays = {name: result.as_numpy(name) for name in outputs}
        if all(array is not None and len(array) == rows for array in arrays.values()):
            future.set_result(arrays)
        else:
            future.set_exception(ServerError(f"{self.address} left out some outputs; export the model again."))

    def _config(self, model: str) -> Any:
        try:
            return self._client.get_model_config(model, client_timeout=METADATA_TIMEOUT_S).config
        except InferenceServerException as error:
            raise self._explain(error) from error

    def _required(self, config: Any, name: str) -> str:
        value = parameter(config, name)
        if value is None:
            raise self._not_ours()
        return value

    def _not_ours(self) -> ServerError:
        return ServerError(f"{self.address} serves no siteblind model; serve a repository from `siteblind export`.")

    def _explain(self, error: InferenceServerException) -> ServerError:
        if error.status() == "StatusCode.NOT_FOUND" or "unknown model" in error.message():
            return self._not_ours()
        if error.status() in ("StatusCode.UNAVAILABLE", "StatusCode.DEADLINE_EXCEEDED"):
            return ServerError(
                f"Cannot reach Triton at {self.address}; check the address (HOST:PORT of its gRPC port), "
                "or start it with `siteblind serve`."
            )
        return ServerError(f"Triton at {self.address} failed ({error.message()}); see its log.")
