"""What the client and the gateway tell Prometheus. Labels come from the config and the model, never from a slide."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics, start_http_server

from siteblind.listening import binding

if TYPE_CHECKING:
    from siteblind.results.record import SlideRecord
    from siteblind.triton.served import Served

disable_created_metrics()

COHORT = "cohort"
"""The site of slides that came from files."""
OUTCOMES = ("scored", "no_tissue", "failed", "skipped")

TILES = Counter("siteblind_tiles", "Tiles of finished slides: scored, or the filter that dropped them", ["outcome"])
SLIDES = Counter("siteblind_slides", "Slides by outcome and sending site", ["outcome", "site"])
UNFAMILIAR = Counter("siteblind_unfamiliar_slides", "Scored slides unlike the training data", ["site"])
SCORES = Histogram(
    "siteblind_slide_score",
    "Slide probabilities",
    ["site", "model", "class"],
    buckets=[step / 10 for step in range(1, 10)],
)
STAGES = Histogram(
    "siteblind_stage_seconds",
    "Time that a slide spends in each stage",
    ["stage"],
    buckets=[0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000],
)
RETRIES = Counter("siteblind_retries", "Requests and jobs that failed and were tried again", ["peer"])
MODEL = Gauge("siteblind_model", "1 for each model version and engine in use", ["model", "model_id", "engine"])

for peer in ("triton", "pacs", "decoder"):
    RETRIES.labels(peer)


def declare_site(site: str) -> None:
    """Prometheus cannot see the first increase of a series that it never saw at zero."""
    UNFAMILIAR.labels(site)
    for outcome in OUTCOMES:
        SLIDES.labels(outcome, site)


def count_tiles(scored: int, dropped: dict[str, int]) -> None:
    for outcome, count in {"scored": scored, **dropped}.items():
        TILES.labels(outcome).inc(count)


def count_outcome(outcome: str, site: str) -> None:
    SLIDES.labels(outcome, site).inc()


def count_slide(record: "SlideRecord", site: str) -> None:
    count_outcome(record.status, site)
    UNFAMILIAR.labels(site).inc(bool(record.unfamiliar))
    for name, probability in (record.probabilities or {}).items():
        SCORES.labels(site, record.model.name, name).observe(probability)


def mark_version(version: "Served", earlier: "Served | None") -> None:
    """`version` is in use now, in place of `earlier`."""
    if earlier:
        _model_gauge(earlier).set(0)
    _model_gauge(version).set(1)


def _model_gauge(version: "Served") -> Gauge:
    model = (version.card.name, version.card.identity.id) if version.card else (version.backbone.encoder.name, "")
    return MODEL.labels(*model, version.backbone.engine)


@contextmanager
def exported(host: str, port: int | None) -> Iterator[None]:
    """Serve `/metrics` for the length of the block, if there is a port."""
    if port is None:
        yield
        return
    with binding(host, port, "--metrics-port"):
        server, _ = start_http_server(port, host)
    declare_site(COHORT)
    with server:
        try:
            yield
        finally:
            server.shutdown()
