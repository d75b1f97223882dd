"""Starts NVIDIA's `tritonserver` on a model repository."""

import logging
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from siteblind._util.listening import LOOPBACK, binding, is_loopback, require_protection
from siteblind._util.tls import Tls
from siteblind.errors import ModelError, ServerError
from siteblind.scoring.runner import Sample, StartedTriton
from siteblind_deploy.engines.selection import Selection, select_engine
from siteblind_deploy.server.installation import (
    client_memory_options,
    lay_out_backends,
    triton_binary,
    triton_environment,
)
from siteblind_deploy.server.staging import stage_repository
from siteblind_deploy.server.watchdog import watched
from siteblind_deploy.supervisor import (
    SHARED_MEMORY,
    STARTED_FILE,
    backend_folders,
    remove_backend_folder,
    scratch_folder,
    supervised,
    unlink_shared_memory,
)
from siteblind_training.export.repository import cached_repository, restore_backbone

log = logging.getLogger(__name__)

START_TIMEOUT_S = 1800
DRAIN_S = 30
UNSENDABLE_HEADER = "No Entry"
LEAST_SHARED_BYTES = 48 * 2**20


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
) -> Iterator[StartedTriton]:
    """Serve `repository` for the length of the block. Port 0 takes any free port.

    A `shared` server has other clients: it prints Triton's warnings, and finishes its requests before it stops.
    Beyond loopback it needs `tls`, unless it is allowed to be `insecure`. A quantised engine is tried on the `samples`.
    """
    require_protection(host, tls, insecure)
    if tls:
        tls.server_context()  # Triton reads a bad file as an empty one.
    triton_binary()
    _free_ports(host, grpc_port, metrics_port)  # Refuse before the slow part.
    _require_shared_memory()
    chosen, failed = select_engine(Path(repository), engine, samples), list[str]()
    with ExitStack() as stack:
        while True:
            try:
                started = _started(Path(repository), chosen, host, (grpc_port, metrics_port), shared, tls)
                triton = stack.enter_context(started)
                break
            except _StartError as error:  # An engine that passed its trial can still fail inside Triton.
                failed.append(chosen.engine)
                try:
                    chosen = select_engine(Path(repository), engine, samples, failed)
                except ModelError:
                    raise error from None
                log.warning("Triton did not start on %s; trying %s.", failed[-1], chosen.engine)
        yield triton


class _StartError(ServerError):
    """Triton ended while it loaded its models."""


@contextmanager
def _started(
    repository: Path, chosen: Selection, host: str, wanted_ports: tuple[int, int | None], shared: bool, tls: Tls | None
) -> Iterator[StartedTriton]:
    with scratch_folder() as scratch, tempfile.TemporaryFile() as output:
        stage_repository(repository, chosen, scratch / "models")
        lay_out_backends(scratch / "backends")
        ports, environment = _free_ports(host, *wanted_ports), triton_environment()
        command = [str(triton_binary()), *_options(scratch, host, *ports), *_guards(host, tls)]
        command += client_memory_options() if is_loopback(host) else []
        reached_at, earlier = (LOOPBACK if host == "0.0.0.0" else host, ports[0]), backend_folders()
        with supervised(command, scratch, None if shared else output, environment, DRAIN_S if shared else 0) as process:
            for port in ports:  # The metrics port opens a moment after the other.
                _wait_until_ready((reached_at[0], port), process, output)
            # Triton has them open by now. Without a name they go when it does, even if the supervisor is killed too.
            unlink_shared_memory(scratch)
            (scratch / STARTED_FILE).touch()
            if not shared:
                remove_backend_folder(earlier)
            with watched(process.pid):
                yield StartedTriton("{}:{}".format(*reached_at), chosen.engine, process)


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
    repository = repository or cached_repository()
    restore_backbone(repository)
    with local_triton(repository, shared=True, host=host, tls=tls, insecure=insecure, **options) as triton:
        ready(triton)
        if triton.process.wait():
            raise ServerError("Triton stopped unexpectedly; see its messages above.")


def _require_shared_memory() -> None:
    """Triton hands every batch to its models through shared memory, and fails obscurely without room for a few."""
    if (free := shutil.disk_usage(SHARED_MEMORY).free) < LEAST_SHARED_BYTES:
        raise ServerError(
            f"{SHARED_MEMORY} has {free // 2**20} MiB free, and Triton needs {LEAST_SHARED_BYTES // 2**20}; "
            "enlarge it, as with Docker's shm-size."
        )


def _options(scratch: Path, host: str, grpc_port: int, metrics_port: int | None = None) -> list[str]:
    metrics = [f"--metrics-address={host}", f"--metrics-port={metrics_port}"]
    return [
        f"--model-repository={scratch / 'models'}",
        f"--backend-directory={scratch / 'backends'}",
        f"--backend-config=python,shm-region-prefix-name={scratch.name}",
        # Growing by the default megabyte at a time remaps the region over and over.
        f"--backend-config=python,shm-growth-byte-size={8 * 2**20}",
        "--disable-auto-complete-config",
        "--allow-http=false",
        f"--grpc-address={host}",
        f"--grpc-port={grpc_port}",
        *(metrics if metrics_port else ["--allow-metrics=false"]),
        f"--exit-timeout-secs={DRAIN_S}",
        "--log-info=false",
    ]


def _guards(host: str, tls: Tls | None) -> list[str]:
    """Return the options for TLS and for closed endpoints.

    Those cannot be switched off, only put behind a header. A secret would show in the process list, so the header has
    a name that gRPC lets no client send.
    """
    closed = ["model-repository", "trace", "logging", *([] if is_loopback(host) else ["shared-memory"])]
    options = [f"--grpc-restricted-protocol={','.join(closed)}:{UNSENDABLE_HEADER}=closed"]
    if tls and tls.cert and tls.key:
        options += ["--grpc-use-ssl=true", f"--grpc-server-cert={tls.cert.absolute()}"]
        options += [f"--grpc-server-key={tls.key.absolute()}"]
    if tls and tls.ca:
        options += ["--grpc-use-ssl-mutual=true", f"--grpc-root-cert={tls.ca.absolute()}"]
    return options


def _free_ports(host: str, grpc_port: int, metrics_port: int | None) -> list[int]:
    """Check that the ports are free. Otherwise another server would answer the readiness probe for ours."""
    with ExitStack() as listeners:
        ports = []
        for setting, port in {"grpc_port": grpc_port, "metrics_port": metrics_port}.items():
            if port is not None:
                with binding(host, port, setting, ServerError):
                    ports.append(listeners.enter_context(socket.create_server((host, port))).getsockname()[1])
        return ports


def _wait_until_ready(address: tuple[str, int], process: subprocess.Popen[bytes], output: IO[bytes]) -> None:
    """Triton opens its port once every model has loaded, and exits if one fails to."""
    deadline = time.monotonic() + START_TIMEOUT_S
    while process.poll() is None:
        with suppress(OSError), socket.create_connection(address, timeout=1):
            return
        if time.monotonic() > deadline:
            raise ServerError(f"Triton was not ready after {START_TIMEOUT_S} s; run `siteblind serve` to see why.")
        time.sleep(0.02)
    output.seek(0)
    cause = re.search(r"failed to load '.*|error: .*", output.read().decode(errors="replace"))
    raise _StartError(f"Triton did not start ({cause[0][:300] if cause else 'see above'}); export the model again.")
