"""`siteblind gateway`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from siteblind.cli._options import Servers
from siteblind.cli._terminal import show_log, with_flags
from siteblind.errors import SiteblindError

if TYPE_CHECKING:
    from siteblind.gateway.config import Config

NO_SERVERS = Servers()


def gateway(
    *,
    state: Path | None = None,
    dicom_port: int | None = None,
    send_to: Annotated[list[str] | None, Parameter(show_default=False)] = None,
    model: Path | None = None,
    servers: Servers = NO_SERVERS,
    config: Path | None = None,
    ae_title: str | None = None,
    host: str | None = None,
    insecure: bool = False,
    metrics_port: int | None = None,
    check: bool = False,
) -> None:
    """Score the slides of a PACS and send the results back, until stopped.

    Args:
        state: Folder for the queue, the received slides and the embeddings.
        dicom_port: Port on which to receive slides.
        send_to: AET@HOST:PORT of a PACS. Its slides are accepted, and their results go back to it.
        model: Model folder to serve. Without this or --server, the starter model.
        config: TOML file with every setting. Options override it.
        ae_title: The gateway's own; by default SITEBLIND.
        host: Address on which to receive slides; by default loopback.
        insecure: Allow unencrypted DICOM beyond loopback.
        metrics_port: Port for /metrics, /healthz and /readyz; by default 8003.
        check: Only try every link in the settings and say what is wrong with each. Nothing is changed.
    """
    from siteblind.gateway.config import DEFAULT_MODEL, checked_config, read_settings
    from siteblind.gateway.service import run_gateway
    from siteblind_deploy.server.own_triton import OwnTriton

    settings = read_settings(config)
    _override(settings, {"state": state and state.absolute()})
    _override(settings, {"port": dicom_port, "ae_title": ae_title, "host": host, "insecure": insecure or None}, "dicom")
    _override(settings, {"port": metrics_port}, "monitoring")
    for peer in send_to or ():
        _override(settings, {"dicom": peer}, "pacs", peer.rpartition("@")[0] or peer)
    if model or servers.server or servers.tls:
        if set(settings.get("models", ())) - {DEFAULT_MODEL}:
            raise SiteblindError(f"{config} names the models; leave out --model and --server.")
        tls = servers.tls and {part: path.absolute() for part, path in vars(servers.tls).items() if path}
        settings["models"] = {
            DEFAULT_MODEL: {"servers": servers.server, "tls": tls, "folder": model and model.absolute()}
        }
    if check:
        sys.exit(_check(checked_config(settings, config)))
    show_log(with_time=True)
    os._exit(run_gateway(checked_config(settings, config), OwnTriton))


def _check(config: Config) -> int:
    from siteblind.gateway.check import check_links
    from siteblind_deploy.server.own_triton import servable_card

    faults = 0
    for link, works, finding in check_links(config, servable_card):
        print(f"{'ok' if works else 'FAILED':6} {link}: {with_flags(finding)}", flush=True)
        faults += not works
    return int(faults > 0)


def _override(settings: dict[str, Any], values: dict[str, object], *tables: str) -> None:
    for key, value in values.items():
        if value is not None:
            table = settings
            for name in tables:
                table = table.setdefault(name, {})
                if not isinstance(table, dict):
                    raise SiteblindError(f"In the config, `{name}` must be a table; write it as [{name}].")
            table[key] = value
