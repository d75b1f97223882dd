"""Runs NVIDIA's `tritonserver` once, on a repository and an engine that has been chosen."""

import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Self

from siteblind._util.listening import LOOPBACK, binding, is_loopback
from siteblind._util.tls import Tls
from siteblind.errors import ServerError
from siteblind_deploy.engines.selection import Selection
from siteblind_deploy.server.installation import Installation
from siteblind_deploy.server.staging import stage_repository
from siteblind_deploy.supervisor import scratch_folder, supervised

START_TIMEOUT_S = 1800
DRAIN_S = 30
UNSENDABLE_HEADER = "No Entry"


class StartError(ServerError):
    """Triton ended while it loaded its models."""


@dataclass(frozen=True)
class Listening:
    """Where and how a server listens. Port 0 stands for any free port."""

    host: str
    grpc_port: int
    metrics_port: int | None
    tls: Tls | None

    @property
    def ports(self) -> dict[str, int]:
        return {"grpc_port": self.grpc_port} | (
            {} if self.metrics_port is None else {"metrics_port": self.metrics_port}
        )

    @property
    def reached_at(self) -> str:
        return LOOPBACK if self.host == "0.0.0.0" else self.host

    def on_free_ports(self) -> Self:
        """Check that the ports are free. Otherwise another server would answer the readiness probe for ours."""
        with ExitStack() as listeners:
            found = {}
            for setting, port in self.ports.items():
                with binding(self.host, port, setting, ServerError):
                    found[setting] = listeners.enter_context(socket.create_server((self.host, port))).getsockname()[1]
            return replace(self, **found)


@contextmanager
def launched(
    triton: Installation, repository: Path, chosen: Selection, listening: Listening, shared: bool
) -> Iterator[subprocess.Popen[bytes]]:
    """Yield the process of Triton's supervisor once every model has loaded, and stop it at the end of the block."""
    with scratch_folder() as scratch, tempfile.TemporaryFile() as output:
        stage_repository(repository, chosen, models := scratch / "models")
        command = [str(triton.binary), f"--model-repository={models}", *_options(triton, listening.on_free_ports())]
        shown, grace_s = (None, DRAIN_S) if shared else (output, 0)
        with supervised(command, scratch, shown, triton.environment, grace_s) as process:
            for port in listening.ports.values():  # The metrics port opens a moment after the other.
                _wait_until_ready((listening.reached_at, port), process, output)
            yield process


def _options(triton: Installation, listening: Listening) -> list[str]:
    host = listening.host
    metrics = [f"--metrics-address={host}", f"--metrics-port={listening.metrics_port}"]
    return [
        f"--backend-directory={triton.backends}",
        "--disable-auto-complete-config",
        "--allow-http=false",
        f"--grpc-address={host}",
        f"--grpc-port={listening.grpc_port}",
        *(metrics if listening.metrics_port else ["--allow-metrics=false"]),
        f"--exit-timeout-secs={DRAIN_S}",
        "--log-info=false",
        *_guards(host, listening.tls),
        *(client_memory_options(triton.binary) if is_loopback(host) else []),
    ]


def client_memory_options(binary: Path) -> list[str]:
    """Since 26.04, Triton takes no shared memory from clients without a flag that earlier releases refuse."""
    usage = subprocess.run([binary, "--help"], capture_output=True)
    return ["--allow-client-shm=true"] if b"--allow-client-shm" in usage.stdout + usage.stderr else []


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
    raise StartError(f"Triton did not start ({cause[0][:300] if cause else 'see above'}); export the model again.")
