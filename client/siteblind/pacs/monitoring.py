"""The gateway's HTTP port: `/healthz`, `/readyz` and `/metrics`."""

import json
import threading
from collections.abc import Callable, Iterable
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client.exposition import ThreadingWSGIServer, make_wsgi_app

from siteblind.listening import binding
from siteblind.pacs.config import Monitoring

Checks = Callable[[], dict[str, bool]]


class _Quiet(WSGIRequestHandler):
    def log_message(self, format: str, *arguments: Any) -> None:
        """Probes come every few seconds."""


def start_monitoring(where: Monitoring, checks: dict[str, Checks], refresh: Callable[[], None]) -> None:
    """`checks` are by path; `refresh` brings the gauges up to date."""
    exposition = make_wsgi_app()

    def application(request: dict[str, Any], respond: Any) -> Iterable[bytes]:
        if request["PATH_INFO"] == "/metrics":
            refresh()
            return list(exposition(request, respond))
        if request["PATH_INFO"] not in checks:
            respond("404 Not Found", [])
            return []
        found = checks[request["PATH_INFO"]]()
        respond("200 OK" if all(found.values()) else "503 Service Unavailable", [("Content-Type", "application/json")])
        return [json.dumps(found).encode()]

    with binding(where.host, where.port, "--metrics-port"):
        server = make_server(where.host, where.port, application, ThreadingWSGIServer, _Quiet)
    threading.Thread(target=server.serve_forever, daemon=True).start()
