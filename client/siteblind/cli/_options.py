"""The options that several commands share."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from siteblind._util.listening import LOOPBACK
from siteblind._util.tls import Tls
from siteblind.errors import SiteblindError
from siteblind.triton import contract
from siteblind.triton.engines import ENGINE_CHOICES

if TYPE_CHECKING:
    from siteblind.scoring.runner import RunnerSettings, TritonStarter

Engine = Annotated[str, Parameter(choices=ENGINE_CHOICES)]
Cohort = Annotated[Path, Parameter(help="CSV with the columns slide and site, and optionally patient and label.")]
Label = Annotated[str | None, Parameter(help="The cohort's column to take the labels from; by default `label`.")]
Weights = Annotated[Path | None, Parameter(help="Folder with the encoder's files, in place of the hub.")]
Mpp = Annotated[float | None, Parameter(help="Micrometres per pixel, in place of what the files state.")]
NonNegative = Annotated[int, Parameter(validator=validators.Number(gte=0, lt=2**32))]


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
    def tls(self) -> Tls | None:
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
    metrics_host: str = LOOPBACK
    """Address to listen on for Prometheus."""

    def settings(self, own_triton: TritonStarter) -> RunnerSettings:
        from siteblind.scoring.runner import RunnerSettings

        return RunnerSettings(self.server or own_triton, self.tls, self.wait, self.ray)

    def metrics(self) -> AbstractContextManager[None]:
        from siteblind.metrics import exported

        return nullcontext() if self.metrics_port is None else exported(self.metrics_host, self.metrics_port)


HERE = Serving()
