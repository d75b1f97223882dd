"""Tries every link in a gateway's config, and changes nothing."""

import os
import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from pydicom import uid

from siteblind._util.listening import binding
from siteblind.errors import PacsError, SiteblindError
from siteblind.gateway.association import accepts, associated
from siteblind.gateway.config import Config, Model, Pacs
from siteblind.gateway.intake.poller import slide_series
from siteblind.gateway.intake.query import QueryClient, require_service
from siteblind.gateway.jobs.queue import JobQueue
from siteblind.gateway.jobs.retries import safe_message
from siteblind.gateway.jobs.state import DATABASE_VARIABLE, State
from siteblind.gateway.reports.commitment import STORAGE_COMMITMENT
from siteblind.gateway.reports.delivery import plain_contexts
from siteblind.model.card import ModelCard
from siteblind.scoring.scorer import card_and_tiling
from siteblind.triton.connection import Connection

SOP_CLASSES = {
    "report": uid.Comprehensive3DSRStorage,
    "heatmap": uid.SegmentationStorage,
    "picture": uid.SecondaryCaptureImageStorage,
}
NO_STUDY = "2.25.0"


def check_links(config: Config, servable_card: Callable[[Path | None], ModelCard]) -> Iterator[tuple[str, bool, str]]:
    """Yield each link's name, whether it works, and what was found. `servable_card` reads a model folder."""
    links: dict[str, Callable[[], str]] = {
        "state": partial(_state, config),
        "dicom": partial(_listener, config),
        "monitoring": partial(_port, config.monitoring.host, config.monitoring.port, "metrics_port"),
    }
    links |= {f"models.{name}": partial(_model, model, servable_card) for name, model in config.models.items()}
    for name, pacs in config.pacs.items():
        links |= {f"pacs.{name}.dicom": partial(_storage, config, pacs)} if pacs.dicom else {}
        links |= {f"pacs.{name}.url": partial(_web, pacs)} if pacs.url else {}
        if not pacs.url and (pacs.poll_s or pacs.retrieve):
            links[f"pacs.{name}.retrieve"] = partial(_query, config, name)
    for name, attempt in links.items():
        try:
            yield name, True, attempt()
        except Exception as error:  # noqa: BLE001  # One link's fault must not hide the next one's.
            yield name, False, safe_message(error)


def _state(config: Config) -> str:
    state = State(config.state)
    nearest = next(each for each in (state.folder, *state.folder.parents) if each.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise SiteblindError(f"{nearest} is no folder that can be written; choose another `state=`.")
    if (free_gb := shutil.disk_usage(nearest).free / 1e9) <= config.intake.min_free_gb:
        raise SiteblindError(f"Only {free_gb:.1f} GB are free, so every slide would be refused; make room.")
    if os.environ.get(DATABASE_VARIABLE):
        with closing(JobQueue(state)) as jobs:
            if not jobs.is_reachable():
                raise SiteblindError(f"The jobs database does not answer; check {DATABASE_VARIABLE}.")
    return f"{free_gb:,.0f} GB are free"


def _listener(config: Config) -> str:
    config.require_way_in()
    if config.dicom.tls:
        config.dicom.tls.files.server_context()
    return _port(config.dicom.host, config.dicom.port, "dicom_port") if config.dicom.port else "no port is wanted"


def _port(host: str, port: int, setting: str) -> str:
    with binding(host, port, setting), socket.create_server((host, port), family=socket.getaddrinfo(host, port)[0][0]):
        return f"{host}:{port} is free"


def _model(model: Model, servable_card: Callable[[Path | None], ModelCard]) -> str:
    cards = [] if model.servers else [servable_card(model.folder)]
    for address in (each for listed in model.servers for each in listed.split(",")):
        with closing(Connection(address, model.tls.files if model.tls else None, wait_s=0)) as connection:
            cards.append(card_and_tiling(connection.version())[0])
    return "; ".join(
        dict.fromkeys(f"{card.name} ({card.identity.id}), stain {card.stain or 'not stated'}" for card in cards)
    )


def _storage(config: Config, pacs: Pacs) -> str:
    wanted = [SOP_CLASSES[kind] for kind in sorted(pacs.objects)]
    with associated(pacs, config.dicom.ae_title, plain_contexts([*wanted, STORAGE_COMMITMENT])) as association:
        refused, commits = (
            [each.name for each in wanted if not accepts(association, each)],
            accepts(association, STORAGE_COMMITMENT),
        )
    if refused:
        raise PacsError(f"The PACS does not accept {', '.join(refused)}; allow that, or leave it out of `objects`.")
    return f"accepts each kind of object, and offers {'' if commits else 'no '}storage commitment"


def _web(pacs: Pacs) -> str:
    with closing(pacs.web()) as web:
        return "can be searched, and has " + ("slides" if next(slide_series(web, {}), None) else "no slides yet")


def _query(config: Config, name: str) -> str:
    (client := QueryClient(config, name, [])).slide_series(NO_STUDY)
    with associated(config.pacs[name], config.dicom.ae_title, plain_contexts([client.model])) as association:
        require_service(association, client.model)
    return "can be searched, and offers retrieval"
