"""Serves a model repository on the best engine that starts."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from siteblind._util.listening import LOOPBACK, require_protection
from siteblind._util.tls import Tls
from siteblind.errors import ModelError
from siteblind.scoring.runner import Sample, StartedTriton
from siteblind_deploy.engines.selection import select_engine
from siteblind_deploy.server.installation import installed_triton, require_prerequisites
from siteblind_deploy.server.launch import Listening, StartError, launched
from siteblind_deploy.server.owner import OwnedTriton
from siteblind_training.export.repository import cached_repository, restore_backbone

log = logging.getLogger(__name__)


@contextmanager
def local_triton(
    repository: Path | str,
    *,
    engine: str | None = None,
    host: str = LOOPBACK,
    grpc_port: int = 0,
    metrics_port: int | None = None,
    shared: bool = False,
    tls: Tls | None = None,
    insecure: bool = False,
    samples: Sequence[Sample] = (),
) -> Iterator[OwnedTriton]:
    """Serve `repository` for the length of the block. Port 0 takes any free port.

    If the server dies, it is started again on the same port and engine. A `shared` server has other clients: it prints
    Triton's warnings, finishes its requests before it stops, and leaves restarting to whatever runs the service.
    Beyond loopback it needs `tls`, unless it is allowed to be `insecure`. A quantised engine is tried on the `samples`.
    """
    require_protection(host, tls, insecure)
    if tls:
        tls.server_context()  # Triton reads a bad file as an empty one.
    listening = Listening(host, grpc_port, metrics_port, tls)
    listening.on_free_ports()  # Refuse before the slow part.
    with closing(_started(Path(repository).absolute(), engine, samples, listening, shared)) as triton:
        yield triton


def _started(
    repository: Path, engine: str | None, samples: Sequence[Sample], wanted: Listening, shared: bool
) -> OwnedTriton:
    installation, chosen, failed = installed_triton(), select_engine(repository, engine, samples), list[str]()
    while True:
        listening = wanted.on_free_ports()
        launch = partial(launched, installation, repository, chosen, listening, shared)
        try:
            return OwnedTriton(launch, f"{listening.reached_at}:{listening.grpc_port}", chosen.engine, not shared)
        except StartError as error:  # An engine that passed its trial can still fail inside Triton.
            failed.append(chosen.engine)
            try:
                chosen = select_engine(repository, engine, samples, failed)
            except ModelError:
                raise error from None
            log.warning("Triton did not start on %s; trying %s.", failed[-1], chosen.engine)


def serve(
    repository: Path | None,
    ready: Callable[[StartedTriton], None],
    host: str,
    tls: Tls | None,
    insecure: bool,
    **options: Any,
) -> None:
    """Serve `repository`, or the starter model, to other programs until stopped. See `local_triton` for the options."""
    require_protection(host, tls, insecure)  # Refuse before the encoder is downloaded.
    require_prerequisites()
    repository = repository or cached_repository()
    restore_backbone(repository)
    with local_triton(repository, shared=True, host=host, tls=tls, insecure=insecure, **options) as triton:
        ready(triton)
        triton.stopped.result()
