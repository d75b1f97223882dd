"""The options that say where inference runs, which `score`, `embed` and `gateway` share."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from siteblind.errors import SiteblindError
from siteblind.triton import contract

if TYPE_CHECKING:
    from siteblind.station import Station, Workplace
    from siteblind.tls import Tls
    from siteblind_deploy.server import Triton


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Servers:
    server: Annotated[list[str], Parameter(show_default=False)] = field(default_factory=list)
    """HOST:PORT of a running Triton. Repeat it, or give a DNS name, for several."""
    tls_ca: Path | None = None
    """Use TLS, and trust servers that this authority signed."""
    tls_cert: Path | None = None
    """This client's certificate, for mutual TLS."""
    tls_key: Path | None = None
    """Its key."""

    @property
    def tls(self) -> "Tls | None":
        from siteblind.tls import Tls

        if not (self.tls_ca or self.tls_cert or self.tls_key):
            return None
        if not self.server:
            raise SiteblindError("The TLS options are for a running Triton; give --server too.")
        return Tls(self.tls_ca, self.tls_cert, self.tls_key)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Serving(Servers):
    wait: Annotated[float, Parameter(validator=validators.Number(gte=0))] = contract.WAIT_S
    """Seconds to wait for servers that are starting, down or overloaded."""
    ray: str | None = None
    """Spread the slides over the Ray cluster at this address, or `auto` on one of its nodes."""
    metrics_port: int | None = None
    """Port for Prometheus."""
    metrics_host: str = contract.LOOPBACK
    """Address to listen on for Prometheus."""

    @contextmanager
    def workplace(self, repository: Callable[[], Path], engine: str | None) -> Iterator["Workplace"]:
        """Without servers, each machine that works starts a Triton of its own on `repository`."""
        opener = partial(self._station, repository, engine)
        if not self.ray:
            with opener(None) as station:
                yield station
            return
        from siteblind.cluster import Cluster

        if self.ray == "local":  # Ray would start one that listens on every interface.
            raise SiteblindError("--ray takes the address of a running cluster; start one with `ray start --head`.")
        with closing(Cluster(self.ray, opener)) as cluster:
            yield cluster

    @contextmanager
    def _station(self, repository: Callable[[], Path], choice: str | None, engine: str | None) -> Iterator["Station"]:
        from siteblind.station import Station
        from siteblind.tiler.process import Tilers
        from siteblind.triton.connection import Connection

        with ExitStack() as stack:
            tls, tilers = self.tls, stack.enter_context(closing(Tilers()))  # It warms up while Triton does.
            addresses = self.server or [stack.enter_context(own_triton(repository, engine or choice)).address]
            yield Station(stack.enter_context(closing(Connection(addresses, tls, self.wait))), tilers)


@contextmanager
def own_triton(repository: Callable[[], Path], engine: str | None) -> Iterator["Triton"]:
    from siteblind_deploy.installation import triton_binary

    triton_binary()  # A client-only install learns of --server before it is told what else it lacks.
    from siteblind_deploy.server import local_triton

    with local_triton(repository(), engine=engine) as triton:
        yield triton


def model_repository(model: Path | None) -> Path:
    from siteblind_training.export.repository import cached_repository

    return cached_repository(model)


HERE = Serving()
