"""`gateway`."""

import os
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from siteblind.cli.serving_options import Servers, model_repository, own_triton
from siteblind.errors import ServerError, SiteblindError

if TYPE_CHECKING:
    from siteblind.pacs.config import Config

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
) -> None:
    """Score the slides of a PACS and send the results back, until stopped.

    Parameters
    ----------
    state
        Folder for the queue, the received slides and the embeddings.
    dicom_port
        Port on which to receive slides.
    send_to
        AET@HOST:PORT of a PACS. Its slides are accepted, and their results go back to it.
    model
        Model folder to serve. Without this or --server, the starter model.
    config
        TOML file with every setting. Options override it.
    ae_title
        The gateway's own; by default SITEBLIND.
    host
        Address on which to receive slides; by default loopback.
    insecure
        Allow unencrypted DICOM beyond loopback.
    metrics_port
        Port for /metrics, /healthz and /readyz; by default 8003.
    """
    from siteblind.pacs.config import DEFAULT_MODEL, checked_config, read_settings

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
    _run(checked_config(settings, config))


def _override(settings: dict[str, Any], values: dict[str, object], *tables: str) -> None:
    for key, value in values.items():
        if value is not None:
            table = settings
            for name in tables:
                table = table.setdefault(name, {})
                if not isinstance(table, dict):
                    raise SiteblindError(f"In the config, `{name}` must be a table; write it as [{name}].")
            table[key] = value


def _run(config: "Config") -> None:
    from siteblind.cli.terminal import console, show_log
    from siteblind.pacs.gateway import Gateway, check_setup
    from siteblind.pacs.state import State
    from siteblind.triton.connection import Connection

    show_log(with_time=True)
    check_setup(config)
    (state := State(config.state)).claim()
    stack = ExitStack()  # Never closed: a Triton of our own is cleaned up by its warden.
    own = {
        name: stack.enter_context(own_triton(partial(model_repository, model.folder), None))
        for name, model in config.models.items()
        if not model.servers
    }
    connections = {
        name: Connection(model.servers or own[name].address, model.tls.files if model.tls else None, urgent=True)
        for name, model in config.models.items()
    }
    service, status = Gateway(config, state, connections), 0
    try:
        service.start()
        listener, http = config.dicom, config.monitoring
        receiving = f"{listener.ae_title} at {listener.host}:{listener.port}" if listener.port else "no DICOM port"
        console.print(f"Ready: {receiving}; health and metrics at http://{http.host}:{http.port}/readyz and /metrics")
        while all(triton.process.poll() is None for triton in own.values()):
            time.sleep(1)
        raise ServerError("The gateway's own Triton stopped; start the gateway again.")
    except (SystemExit, KeyboardInterrupt):
        console.print("Stopped. Unfinished jobs go on at the next start.")
    except SiteblindError as error:
        console.print(f"error: {error}")
        status = 1
    # Closing the tilers or the connections under a running job would make it look like a failure of its slide.
    sys.stderr.flush()
    os._exit(status)
