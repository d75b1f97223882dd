"""What the client and the gateway tell Prometheus. Labels come from the config and the model, never from a slide."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, start_http_server

from siteblind._util.listening import binding
from siteblind.status import Status

REGISTRY = CollectorRegistry()
"""Our metrics have a registry of their own, so that a program that imports us keeps the global one to itself."""
ProcessCollector(registry=REGISTRY)
counter, gauge = partial(Counter, registry=REGISTRY), partial(Gauge, registry=REGISTRY)
histogram = partial(Histogram, registry=REGISTRY)

COHORT = "cohort"
"""Slides that came from files are counted under this site."""

TILES = counter("siteblind_tiles", "Tiles of finished slides: scored, or the filter that dropped them", ["outcome"])
SLIDES = counter("siteblind_slides", "Slides by outcome and sending site", ["outcome", "site"])
UNFAMILIAR = counter("siteblind_unfamiliar_slides", "Scored slides unlike the training data", ["site"])
SHIFT = gauge(
    "siteblind_site_shift", "Shift of a site's latest slides, as a multiple of the threshold", ["site", "model"]
)
TENTHS, SECONDS = [step / 10 for step in range(1, 10)], [0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000]
SCORES = histogram("siteblind_slide_score", "Slide scores by class", ["site", "model", "class"], buckets=TENTHS)
STAGES = histogram("siteblind_stage_seconds", "Time that a slide spends in each stage", ["stage"], buckets=SECONDS)
RETRIES = counter("siteblind_retries", "Requests and jobs that failed and were tried again", ["peer"])
MODEL = gauge("siteblind_model", "1 for each model version and engine in use", ["model", "model_id", "engine"])

for peer in ("triton", "pacs", "decoder"):
    RETRIES.labels(peer)


def declare_site(site: str) -> None:
    """Start a site's counters at zero, because Prometheus cannot see the first increase of a new series."""
    UNFAMILIAR.labels(site)
    for outcome in Status:
        SLIDES.labels(outcome, site)


@contextmanager
def exported(host: str, port: int) -> Iterator[None]:
    """Serve `/metrics` for the length of the block."""
    with binding(host, port, "metrics_port"):
        server, _ = start_http_server(port, host, REGISTRY)
    declare_site(COHORT)
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
