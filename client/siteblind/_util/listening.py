"""What holds for every port that we open."""

import ipaddress
from collections.abc import Iterator
from contextlib import contextmanager

from siteblind._util.tls import Tls
from siteblind.errors import SiteblindError

LOOPBACK = "127.0.0.1"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def require_protection(host: str, tls: Tls | None, insecure: bool) -> None:
    if not (tls or insecure or is_loopback(host)):
        raise SiteblindError(
            f"On {host}, slides would cross the network unencrypted; set up TLS, or allow that with `insecure=True`."
        )


@contextmanager
def binding(host: str, port: int, setting: str, error: type[SiteblindError] = SiteblindError) -> Iterator[None]:
    """Explains a failure to open the port that `setting` chose."""
    try:
        yield
    except (OSError, OverflowError) as fault:
        cause = getattr(fault, "strerror", None) or fault
        raise error(
            f"Cannot listen on {host}:{port} ({cause}); stop what holds the port, or choose another `{setting}=`."
        ) from fault
