"""`siteblind serve`."""

from pathlib import Path

from siteblind._util.listening import LOOPBACK
from siteblind._util.tls import Tls
from siteblind.cli._options import Engine
from siteblind.cli._terminal import console
from siteblind.triton import contract


def serve(
    repository: Path | None = None,
    /,
    *,
    engine: Engine | None = None,
    host: str = LOOPBACK,
    grpc_port: int = contract.GRPC_PORT,
    metrics_port: int = contract.METRICS_PORT,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    tls_client_ca: Path | None = None,
    insecure: bool = False,
) -> None:
    """Run Triton until stopped.

    Args:
        repository: Folder written by `export`; by default the starter model.
        engine: Engine to use; by default the fastest that passes the parity gate.
        host: Address to listen on. Beyond loopback, that takes TLS or --insecure.
        grpc_port: Port for clients.
        metrics_port: Port for Prometheus.
        tls_cert: Certificate with which to serve gRPC over TLS.
        tls_key: Its key.
        tls_client_ca: Let in only clients with a certificate from this authority.
        insecure: Allow unencrypted traffic beyond loopback.
    """
    from siteblind.scoring.runner import StartedTriton
    from siteblind_deploy.server import triton

    def ready(server: StartedTriton) -> None:
        console.print(f"Ready at {server.address} on {server.engine}; metrics at http://{host}:{metrics_port}/metrics")

    tls = Tls(tls_client_ca, tls_cert, tls_key) if tls_cert or tls_key or tls_client_ca else None
    ports = {"grpc_port": grpc_port, "metrics_port": metrics_port}
    triton.serve(repository, ready, host, tls, insecure, engine=engine, **ports)
