"""The Triton that a command starts for itself. Imports come late, as a client-only install lacks them."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from siteblind.errors import SiteblindError
from siteblind.model.card import ModelCard
from siteblind.scoring.runner import Sample, StartedTriton
from siteblind_deploy.server.installation import triton_binary

log = logging.getLogger(__name__)

CHECK_S = 0.2


@dataclass(frozen=True)
class OwnTriton:
    """Serves `encoder` alone if there is one, and otherwise the `model` folder or the starter model."""

    model: Path | None = None
    encoder: str | None = None
    weights: Path | None = None
    engine: str | None = None

    def start(self, engine: str | None = None, samples: Sequence[Sample] = ()) -> AbstractContextManager[StartedTriton]:
        triton_binary()  # A client-only install is told to use a running server, and not what else it lacks.
        from siteblind_deploy.server.triton import local_triton
        from siteblind_training.export.backbone import export_backbone
        from siteblind_training.export.repository import cached_backbone_repository, cached_repository

        backbone = export_backbone(self.encoder, self.weights) if self.encoder else None
        repository = cached_backbone_repository(backbone) if backbone else cached_repository(self.model)
        return _kept_running(
            lambda name, port: local_triton(repository, engine=name, grpc_port=port, samples=samples),
            engine or self.engine,
        )


def servable_card(model: Path | None) -> ModelCard:
    """Return a model folder's card if a Triton here could serve it, without starting one or building anything."""
    triton_binary()
    from siteblind_training.export.repository import servable_encoder
    from siteblind_training.model_folder import STARTER, read_card

    servable_encoder(card := read_card(model or STARTER))
    return card


@contextmanager
def _kept_running(
    start: Callable[[str | None, int], AbstractContextManager[StartedTriton]], engine: str | None
) -> Iterator[StartedTriton]:
    """Start Triton again whenever it dies, on the same port and engine, so that its clients just go on."""
    is_over, restarting = threading.Event(), threading.Lock()

    def watch(triton: StartedTriton) -> None:
        while not is_over.wait(CHECK_S):
            with restarting:
                if triton.process.poll() is not None and not is_over.is_set():
                    log.warning("Triton has died, perhaps for lack of memory; starting it again.")
                    running.close()
                    try:
                        triton = running.enter_context(start(triton.engine, int(triton.address.rpartition(":")[2])))
                    except SiteblindError as error:
                        log.error("%s", error)
                        return

    with ExitStack() as running:
        first = running.enter_context(start(engine, 0))
        threading.Thread(target=watch, args=(first,), daemon=True).start()
        try:
            yield first
        finally:
            with restarting:
                is_over.set()
