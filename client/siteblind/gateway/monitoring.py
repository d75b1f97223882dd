"""The gateway's HTTP port: `/healthz`, `/readyz` and `/metrics`."""

import json
import threading
from collections.abc import Callable, Iterable
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client.exposition import ThreadingWSGIServer, make_wsgi_app

from siteblind import metrics
from siteblind._util.listening import binding
from siteblind.gateway.config import Monitoring

INSTANCES = metrics.counter("siteblind_instances", "Instances offered by C-STORE", ["outcome"])
JOBS = metrics.gauge("siteblind_queue_jobs", "Slides that are not finished, over all workers", ["state"])
OLDEST = metrics.gauge("siteblind_queue_oldest_seconds", "Age of the oldest slide that is due and not finished")
FREE = metrics.gauge("siteblind_disk_free_bytes", "Room in the state folder before instances are refused")
UNCOMMITTED = metrics.gauge("siteblind_uncommitted_objects", "Delivered objects that await storage commitment")
READY = metrics.gauge("siteblind_ready", "1 for each readiness check that passes", ["check"])

Checks = Callable[[], dict[str, bool]]


class _Quiet(WSGIRequestHandler):
    def log_message(self, format: str, *arguments: Any) -> None:
        """Log nothing, because probes come every few seconds."""


def start_monitoring(where: Monitoring, checks: dict[str, Checks], refresh: Callable[[], None]) -> None:
    """Serve each of `checks` at its path. `refresh` is called to update the gauges before each scrape."""
    exposition = make_wsgi_app(metrics.REGISTRY)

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

    with binding(where.host, where.port, "metrics_port"):
        server = make_server(where.host, where.port, application, ThreadingWSGIServer, _Quiet)
    threading.Thread(target=server.serve_forever, daemon=True).start()
